"""Say what a file is when it is not what it should be."""

_LFS = "a Git LFS pointer, not the file itself: run `git lfs pull`, or download the raw file"
_HTML = "a web page: download the raw file, not the page that shows it"
_TORCH = "a PyTorch checkpoint or another archive: export the model with torch.onnx.export"


def stand_in(head: bytes) -> str | None:
    """What a failed download leaves in place of any file."""
    if head.startswith(b"version https://git-lfs."):
        return _LFS
    page = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<!doctype", b"<html"))
    return _HTML if page else None


def not_a_model(head: bytes, cause: str) -> str:
    """Why a file that starts like this did not parse. `cause` is for one that starts well."""
    if not head:
        return "empty: export or download it again"
    if head[4:8] == b"ORTM":
        return "an .ort file: pass the .onnx file that it was converted from"
    if head.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return _TORCH
    if head.startswith(b"\x08"):
        return cause
    return stand_in(head) or "not an ONNX model: pass the binary .onnx file that an exporter wrote"
