name: csaol_torch
display_name: csaol
categories: [Image Processing]
contributions:
  commands:
    - id: csaol_torch.denoise
      title: Denoise a layer
      python_name: csaol_torch.viewer.denoising:DenoisePanel
    - id: csaol_torch.deconvolve
      title: Deconvolve a layer
      python_name: csaol_torch.viewer.deconvolving:DeconvolvePanel
    - id: csaol_torch.train
      title: Train a denoiser on layers
      python_name: csaol_torch.viewer.training:TrainPanel
    - id: csaol_torch.read
      title: Open a file with its axes and scale
      python_name: csaol_torch.viewer.files:get_reader
    - id: csaol_torch.write
      title: Save a layer with its axes and scale
      python_name: csaol_torch.viewer.files:write
    - id: csaol_torch.write_series
      title: Save layers as the series of one file
      python_name: csaol_torch.viewer.files:write_series
    - id: csaol_torch.nuclei
      title: Make a noisy picture
      python_name: csaol_torch.viewer.samples:nuclei
    - id: csaol_torch.tissue
      title: Make a noisy colour picture
      python_name: csaol_torch.viewer.samples:tissue
    - id: csaol_torch.movie
      title: Make a noisy movie
      python_name: csaol_torch.viewer.samples:movie
    - id: csaol_torch.blurred
      title: Make a blurred picture and its PSF
      python_name: csaol_torch.viewer.samples:blurred
  readers:
    - command: csaol_torch.read
      accepts_directories: true
      filename_patterns: [
        "*.3fr", "*.ali", "*.arw", "*.avi", "*.bmp", "*.btf", "*.cr2", "*.cr3", "*.czi",
        "*.dcm", "*.dicom", "*.dm3", "*.dm4", "*.dng", "*.fit", "*.fits", "*.fits.gz",
        "*.fts", "*.fz", "*.h5", "*.hdf5", "*.hspy", "*.iiq", "*.ima", "*.ims", "*.jpeg",
        "*.jpg", "*.lif", "*.lsm", "*.m4v", "*.map", "*.map.gz", "*.mkv", "*.mov", "*.mp4",
        "*.mrc", "*.mrc.gz", "*.mrcs", "*.nd2", "*.nef", "*.nii", "*.nii.gz", "*.npy",
        "*.nrw", "*.nxs", "*.orf", "*.pef", "*.png", "*.ptu", "*.raf", "*.rec", "*.rw2",
        "*.sdt", "*.srw", "*.st", "*.tif", "*.tiff", "*.webm", "*.webp", "*.zarr"
      ]
  writers:
    - command: csaol_torch.write
      layer_types: [image]
      filename_extensions: [
        ".ome.tif", ".ali", ".bmp", ".btf", ".dcm", ".dicom", ".fit", ".fits", ".fits.gz",
        ".fts", ".fz", ".h5", ".hdf5", ".hspy", ".ima", ".ims", ".jpeg", ".jpg", ".map",
        ".map.gz", ".mrc", ".mrc.gz", ".mrcs", ".nii", ".nii.gz", ".npy", ".nxs", ".png",
        ".rec", ".st", ".tif", ".tiff", ".webp", ".zarr"
      ]
    - command: csaol_torch.write_series
      layer_types: ["image{2,9999}"]
      filename_extensions: [".ome.tif", ".h5"]
  widgets:
    - {command: csaol_torch.denoise, display_name: Denoise, tabify: true}
    - {command: csaol_torch.deconvolve, display_name: Deconvolve, tabify: true}
    - {command: csaol_torch.train, display_name: Train, tabify: true}
  sample_data:
    - {command: csaol_torch.nuclei, key: nuclei, display_name: Noisy nuclei}
    - {command: csaol_torch.tissue, key: tissue, display_name: Noisy tissue in colour}
    - {command: csaol_torch.movie, key: movie, display_name: Noisy movie}
    - {command: csaol_torch.blurred, key: blurred, display_name: Blurred nuclei and their PSF}
