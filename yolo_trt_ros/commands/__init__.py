"""The subcommands of `yolo-trt`. Each module has `add_arguments` and `run`, and imports heavy things in `run`."""
