"""The ``motorlearn`` command. A subcommand is imported only to be run, so help comes at once."""

import io
import os
import pkgutil
import sys
from typing import Any

import click

import motorlearn
from motorlearn.options import check_choice

COMMANDS = {
    "list": ("listing:listing", "Show the environments and the agents."),
    "train": ("train:train", "Train one agent and save it."),
    "compare": ("compare:compare", "Compare agents over environments and seeds."),
    "report": ("compare:report", "Present a comparison's finished runs again."),
    "play": ("playback.command:play", "Play episodes in a window, or write a video."),
    "diagnose": ("diagnose:diagnose", "Say what an agent has found, and why it may be failing."),
    "export": ("export:export", "Write an agent's fast policy as an ONNX file."),
    "fit": ("fit:fit", "Fit a model of the dynamics to a robot's logs."),
    "reproduce": ("reproduce.command:reproduce", "Regenerate the papers' results."),
    "benchmark": ("benchmarks.command:benchmark", "Measure time and memory beside peers."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if ctx.resilient_parsing and name not in COMMANDS:  # The shell is completing a word.
            return None
        place, _ = COMMANDS[check_choice("command", name, COMMANDS)]
        command: click.Command = pkgutil.resolve_name(f"motorlearn.scripts.{place}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """Turn bad input into one line, with no traceback and no reminder of the usage."""
        try:
            return super().invoke(ctx)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise click.UsageError(" ".join(error.format_message().split())) from None
        except (ValueError, OSError, ModuleNotFoundError) as error:
            if ctx.params["traceback"] or isinstance(error, BrokenPipeError):
                raise
            raise click.ClickException(" ".join(str(error).split())) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(motorlearn.__version__, prog_name="motorlearn")
@click.option("--traceback", is_flag=True, help="Show where an error arose.")
def main(traceback: bool) -> None:
    """Learn motor skills in a handful of trials."""
    from motorlearn.scripts.compiling import announce_compiling

    announce_compiling()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A name that cannot be shown stops nothing.
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if "" not in sys.path:
        sys.path.append("")  # MODULE:FUNCTION may name a file in the current folder.


if __name__ == "__main__":
    main()
