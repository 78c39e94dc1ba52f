from napari_evseg.app.worker.server import serve

serve()
