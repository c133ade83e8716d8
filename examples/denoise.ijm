// Denoises the image in front, in Fiji or ImageJ: Plugins > Macros > Run...
// If ImageJ does not find the program, write its whole path here.
program = "csaol";

type = "float32";
if (bitDepth() == 24) type = "uint8"; // ImageJ has no colour picture of floats
title = getTitle();
stem = getDirectory("temp") + "csaol-" + d2s(getTime(), 0);
noisy = stem + ".tif";
denoised = stem + "-denoised.tif";

// Saving renames an image, so a copy is saved.
run("Select None");
run("Duplicate...", "duplicate");
saveAs("Tiff", noisy);
close();

// ImageJ does not read the stream that warnings and errors go to, so a shell redirects it.
showStatus("Denoising " + title);
if (startsWith(getInfo("os.name"), "Windows"))
    said = exec("cmd", "/c", "call", program,
        "denoise", noisy, "--out", denoised, "--dtype", type, "--quiet", "2>&1");
else
    said = exec("sh", "-c", '"$0" "$@" 2>&1', program,
        "denoise", noisy, "--out", denoised, "--dtype", type, "--quiet");
print(said);
deleted = File.delete(noisy);
if (!File.exists(denoised)) exit("There is no result. The Log window says why.");
open(denoised);
deleted = File.delete(denoised);
rename(title + " denoised");
