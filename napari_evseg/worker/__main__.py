from napari_evseg.worker.server import serve

serve()
