"""The bundled jobs. `launch.py` imports every module here, so a new file needs no other edit."""
