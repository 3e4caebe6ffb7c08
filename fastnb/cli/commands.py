"""The command table and the exit statuses."""

lazy from collections.abc import Callable

# Each command's module in `fastnb.cli`, its function there, and its summary.
COMMANDS = {
    "train": ("train", "run_train", "learn ham and spam, or any classes"),
    "score": ("score", "run_score", "classify each message of a mailbox"),
    "explain": ("explain", "run_explain", "show each token's contribution to a score"),
    "forget": ("maintenance", "run_forget", "unlearn messages"),
    "filter": ("filter", "run_filter", "add verdict headers to one mail in delivery"),
    "is-spam": ("is_spam", "run_is_spam", "return one mail's verdict as an exit status"),
    "serve": ("serve", "run_serve", "answer spamc, Exim and other spamd clients"),
    "evaluate": ("evaluate", "run_evaluate", "measure accuracy on your own mail"),
    "tune": ("evaluate", "run_tune", "search for the best settings and threshold"),
    "info": ("maintenance", "run_info", "show a model's settings and size"),
    "set": ("maintenance", "run_set", "change a model's threshold or size limit"),
    "check": ("maintenance", "run_check", "verify a model"),
    "backup": ("maintenance", "run_backup", "copy a model, even while it is in use"),
    "export": ("maintenance", "run_export", "write a model as text"),
    "import": ("maintenance", "run_import", "create a model from exported text"),
    "merge": ("maintenance", "run_merge", "sum several models into one"),
    "compile": ("maintenance", "run_compile", "compile the kernels if their sources changed"),
    "completion": ("completion", "run_completion", "print a shell completion script"),
}
# A shell reports termination by SIGINT as 128 + 2.
EXIT_USAGE, EXIT_FAILURE, EXIT_INTERRUPTED = 2, 1, 130


def load_command(name: str) -> Callable[[list[str]], int | None]:
    """Import only the module of the command `name`, and return the command's function."""
    module_name, function_name, _ = COMMANDS[name]
    module = __import__(f"fastnb.cli.{module_name}", fromlist=[function_name])
    return getattr(module, function_name)  # type: ignore[no-any-return]
