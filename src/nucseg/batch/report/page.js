// Search, order and paging. Without scripts, the page shows every card.
const PAGE_SIZE = 60;
const form = document.querySelector("form");
const [search, order] = form.elements;
const sections = [...document.querySelectorAll("section")].map((section) => ({
  list: section.querySelector(".cards"),
  button: section.querySelector("button"),
  count: section.querySelector("small"),
  cards: [...section.querySelectorAll("article")].map((card) => ({ card, text: card.textContent.toLowerCase() })),
  limit: PAGE_SIZE,
}));

function renderSection(section) {
  const query = search.value.trim().toLowerCase();
  const matches = section.cards.filter(({ text }) => text.includes(query)).map(({ card }) => card);
  if (order.value !== "order") {
    const key = order.value.replace("-", "");
    const sign = key === order.value ? 1 : -1;
    const getSortKey = (card) => (key in card.dataset ? sign * Number(card.dataset[key]) : Number.MAX_VALUE);
    matches.sort((a, b) => getSortKey(a) - getSortKey(b));
  }
  section.list.replaceChildren(...matches.slice(0, section.limit));
  section.button.hidden = matches.length <= section.limit;
  section.count.textContent = matches.length.toLocaleString("en");
}

for (const section of sections) {
  section.button.addEventListener("click", () => {
    section.limit += 5 * PAGE_SIZE;
    renderSection(section);
  });
}
form.addEventListener("input", () => sections.forEach(renderSection));
form.addEventListener("submit", (event) => event.preventDefault());
form.hidden = false;
sections.forEach(renderSection);

// The plate heat map. Numbers use the viridis colour map; text columns get one hue per value.
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const plates = document.querySelector("#plates");

function interpolateColor(fraction) {
  const position = fraction * (VIRIDIS.length - 1);
  const index = Math.min(Math.floor(position), VIRIDIS.length - 2);
  return `rgb(${VIRIDIS[index].map((low, band) => low + (position - index) * (VIRIDIS[index + 1][band] - low))})`;
}

function formatValue(value) {
  return typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(3)) : (value ?? "");
}

function renderHeatMap(wells, columnIndex) {
  const values = wells.map((well) => well.values[columnIndex]).filter((value) => value !== null);
  const isNumeric = values.length > 0 && values.every((value) => typeof value === "number");
  const categories = [...new Set(values)];
  const [low, high] = [Math.min, Math.max].map((select) => isNumeric && values.reduce((a, b) => select(a, b)));
  for (const well of wells) {
    const value = well.values[columnIndex];
    const fraction = isNumeric ? (value - low) / (high - low || 1) : 1;
    const color = isNumeric ? interpolateColor(fraction) : `hsl(${137.5 * categories.indexOf(value)} 60% 75%)`;
    well.cell.textContent = formatValue(value);
    well.cell.title = `${well.cell.dataset.well}: ${value ?? "no value"}`;
    well.cell.style.background = value === null ? "" : color;
    well.cell.style.color = fraction > 0.6 ? "black" : "white";
  }
  const scale = plates.querySelector(".scale");
  scale.hidden = !isNumeric;
  [scale.firstChild.textContent, scale.lastChild.textContent] = [low, high].map(formatValue);
  scale.children[1].style.background = `linear-gradient(to right, ${VIRIDIS.map((color) => `rgb(${color})`)})`;
}

if (plates) {
  const column = plates.querySelector("select");
  const wells = [...plates.querySelectorAll("[data-well]")].map((cell) => ({ cell, values: JSON.parse(cell.dataset.values) }));
  column.addEventListener("input", () => renderHeatMap(wells, column.selectedIndex));
  renderHeatMap(wells, column.selectedIndex);
}
