import ij.ImagePlus;
import ij.gui.Roi;
import ij.io.Opener;
import ij.io.RoiDecoder;
import java.awt.Point;
import java.io.FileInputStream;
import java.util.zip.ZipInputStream;

/** Prints what ImageJ finds in each file: every ROI's pixels, or an image's calibration and the sum of its values. */
public class Rasterize {
    public static void main(String[] paths) throws Exception {
        for (String path : paths) {
            if (path.endsWith(".tif")) {
                ImagePlus image = new Opener().openImage(path);
                double sum = 0;
                for (int z = 1; z <= image.getStackSize(); z++)
                    for (float[] column : image.getStack().getProcessor(z).getFloatArray())
                        for (float value : column) sum += value;
                var scale = image.getCalibration();
                System.out.println(path + "\t" + image.getNSlices() + "\t" + scale.pixelWidth + " " + scale.pixelHeight
                    + " " + scale.pixelDepth + " " + sum);
                continue;
            }
            try (ZipInputStream zip = new ZipInputStream(new FileInputStream(path))) {
                while (zip.getNextEntry() != null) {
                    Roi roi = RoiDecoder.openFromByteArray(zip.readAllBytes());
                    StringBuilder line = new StringBuilder(path + "\t" + roi.getName() + "\t");
                    for (Point point : roi.getContainedPoints())
                        line.append(roi.getPosition() + " " + point.y + " " + point.x + " ");
                    System.out.println(line);
                }
            }
        }
    }
}
