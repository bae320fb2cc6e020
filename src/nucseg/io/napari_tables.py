"""Read the CSV files of napari's Shapes and Points layers."""

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.core.shapes import Shape
from nucseg.io.shapes import classify_polygon, create_ellipse_ring
from nucseg.io.table_reader import TextTable

VERTEX_LIMIT = 100_000


def is_napari_header(keys: list[str]) -> bool:
    return {"index", "axis_0", "axis_1"} <= set(keys)


def parse_napari_shapes(table: TextTable) -> list[Shape]:
    """Return the shapes or points in a table that napari saved."""
    type_column, class_column = table.find_column("shape_type"), table.find_column("class")
    index_column = table.keys.index("index")
    # A sorted table has lost the order of the vertices, but not their indices.
    columns = [table.find_column("vertex_index", "index") or 0]
    columns += [table.keys.index(key) for key in sorted(table.keys) if key.startswith("axis_")]
    grouped: dict[tuple[float, str, str], list[list[float]]] = {}
    for line, cells in table.rows:
        index = table.parse_number(line, "index", cells[index_column])
        shape_type = "point" if type_column is None else cells[type_column].lower()
        vertex = [table.parse_number(line, table.keys[column], cells[column]) for column in columns]
        grouped.setdefault((index, shape_type, "" if class_column is None else cells[class_column]), []).append(vertex)
    shapes = []
    for (index, shape_type, class_name), vertices in sorted(grouped.items()):
        values = np.array(sorted(vertices, key=lambda vertex: vertex[0]))
        ring = values[:, [-1, -2]] + 0.5
        plane = round(values[0, -3]) if len(columns) > 3 else None
        match shape_type, len(ring):
            case "point", 1:
                shapes.append(Shape("point", [ring], "", class_name, plane))
            case "line" | "path", _:
                shapes.append(Shape("line", []))
            case "ellipse", 4:
                shapes.append(Shape("outline", [create_ellipse_ring(ring)], "", class_name, plane))
            case "rectangle" | "polygon", _:
                shapes.append(Shape(classify_polygon([ring]), [ring], "", class_name, plane))
            case _:
                raise NucsegError(f"{table.path.name}: shape {index:g} is a {shape_type!r} of {len(ring)} vertices")
    return shapes
