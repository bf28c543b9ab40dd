"""Running the real Lambda handlers against an emulator."""
