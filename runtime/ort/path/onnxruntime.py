"""Makes `import onnxruntime` give Weebill's stand-in, wherever this folder is on the path: in child processes too."""

__import__("weebill.ort").ort.install()
