from napari_evseg.cli import app

app(prog_name="evseg")
