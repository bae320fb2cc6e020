name: nucseg
display_name: nucseg
categories: ["Segmentation", "Measurement"]
contributions:
  commands:
    - id: nucseg.panel
      title: Segment nuclei
      python_name: nucseg.napari.widgets.panel:Panel
    - id: nucseg.reader
      title: Open a microscope's file
      python_name: nucseg.napari.reader:get_reader
    - id: nucseg.fluorescent_sample
      title: Simulated fluorescent nuclei
      python_name: nucseg.napari.samples:load_fluorescent_sample
    - id: nucseg.stained_sample
      title: Simulated stained nuclei
      python_name: nucseg.napari.samples:load_stained_sample
  widgets:
    - command: nucseg.panel
      display_name: Segment nuclei
  # Only formats that napari cannot open itself: a second reader for TIFF would make `viewer.open` fail in any script.
  readers:
    - command: nucseg.reader
      filename_patterns: ["*.czi", "*.lif", "*.nd2"]
  sample_data:
    - key: fluorescent
      display_name: Fluorescent nuclei (simulated)
      command: nucseg.fluorescent_sample
    - key: stained
      display_name: Stained nuclei (simulated)
      command: nucseg.stained_sample
