name: napari-evseg
display_name: EvSeg
categories: ["Segmentation", "IO", "Dataset"]
contributions:
  commands:
    - id: napari-evseg.panel
      title: Segment tumor
      python_name: napari_evseg.plugin.panel:SegmentPanel
    - id: napari-evseg.evidence
      title: Evidence
      python_name: napari_evseg.plugin.evidence_panel:EvidencePanel
    - id: napari-evseg.read
      title: Open a slide or a result
      python_name: napari_evseg.plugin.reader:get_reader
    - id: napari-evseg.sample
      title: Open the sample slide
      python_name: napari_evseg.plugin.reader:read_sample
  widgets:
    - command: napari-evseg.panel
      display_name: Segment tumor
    - command: napari-evseg.evidence
      display_name: Evidence
  readers:
    - command: napari-evseg.read
      accepts_directories: true
      filename_patterns:
        ["*.svs", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.vms", "*.vmu", "*.svslide", "*.czi",
         "*.dcm", "*.tif", "*.tiff", "*.btf", "*.jpg", "*.jpeg", "*.png", "*.zarr"]
  sample_data:
    - command: napari-evseg.sample
      key: breast
      display_name: Breast carcinoma, H&E
