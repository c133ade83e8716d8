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
  widgets:
    - {command: csaol_torch.denoise, display_name: Denoise, tabify: true}
    - {command: csaol_torch.deconvolve, display_name: Deconvolve, tabify: true}
    - {command: csaol_torch.train, display_name: Train, tabify: true}
  sample_data:
    - {command: csaol_torch.nuclei, key: nuclei, display_name: Noisy nuclei}
    - {command: csaol_torch.tissue, key: tissue, display_name: Noisy tissue in colour}
    - {command: csaol_torch.movie, key: movie, display_name: Noisy movie}
    - {command: csaol_torch.blurred, key: blurred, display_name: Blurred nuclei and their PSF}
