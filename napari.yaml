name: napari-evseg
display_name: EvSeg
visibility: public
categories: ["Segmentation", "Annotation", "Measurement", "IO", "Dataset"]
contributions:
  commands:
    - id: napari-evseg.panel
      title: Segment tumor
      python_name: napari_evseg.app.qt.panel:Dock
    - id: napari-evseg.read_cohort
      title: Open a folder of results
      python_name: napari_evseg.app.qt.panel:get_cohort_reader
    - id: napari-evseg.write
      title: Export a result
      python_name: napari_evseg.app.qt.files:write_layers
    - id: napari-evseg.write_05
      title: Export a result as OME-Zarr 0.5
      python_name: napari_evseg.app.qt.files:write_layers_05
    - id: napari-evseg.read
      title: Open a slide, a result or annotations
      python_name: napari_evseg.app.qt.files:get_reader
    - id: napari-evseg.sample
      title: Open the sample slide
      python_name: napari_evseg.app.qt.files:read_sample
  widgets:
    - command: napari-evseg.panel
      display_name: Segment tumor
  writers:
    - command: napari-evseg.write
      display_name: OME-Zarr
      filename_extensions: [".ome.zarr", ".zarr"]
      layer_types: &layers ["labels+", "image*", "points*", "shapes*", "vectors*"]
    - command: napari-evseg.write_05
      display_name: OME-Zarr 0.5
      filename_extensions: [".ome.zarr"]
      layer_types: *layers
    - command: napari-evseg.write
      display_name: GeoJSON for QuPath
      filename_extensions: [".geojson"]
      layer_types: *layers
    - command: napari-evseg.write
      display_name: Table of regions
      filename_extensions: [".csv"]
      layer_types: *layers
    - command: napari-evseg.write
      display_name: Web page
      filename_extensions: [".html"]
      layer_types: *layers
    - command: napari-evseg.write
      display_name: Figure
      filename_extensions: [".png"]
      layer_types: *layers
    - command: napari-evseg.write
      display_name: Macrodissection sheet
      filename_extensions: [".pdf"]
      layer_types: *layers
    - command: napari-evseg.write
      display_name: OME-TIFF mask
      # With .ome.tif, napari would prefer us to its own writer for any labels layer.
      filename_extensions: [".tif"]
      layer_types: *layers
    - command: napari-evseg.write
      display_name: SpatialData
      filename_extensions: [".sdata.zarr"]
      layer_types: *layers
  readers:
    - command: napari-evseg.read
      accepts_directories: true
      filename_patterns:
        ["*.svs", "*.ndpi", "*.mrxs", "*.scn", "*.bif", "*.vms", "*.vmu", "*.svslide", "*.czi",
         "*.dcm", "*.tif", "*.tiff", "*.btf", "*.jpg", "*.jpeg", "*.png", "*.zarr", "*.zarr.zip", "*.ozx",
         "*.geojson", "*.json", "*.xml", "*.geojson.gz", "*.json.gz", "*.ndpa", "*.annotations"]
    - command: napari-evseg.read_cohort
      accepts_directories: true
      filename_patterns: []
  sample_data:
    - command: napari-evseg.sample
      key: breast
      display_name: Breast carcinoma, H&E
