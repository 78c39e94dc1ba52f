from qtpy.QtWidgets import QWidget

from napari_evseg.plugin.session import Session


class MeasureStep(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
