"""``motorlearn play``. Whatever is slow to import is imported once the command runs."""

from importlib import import_module
from pathlib import Path

import click


@click.command()
@click.argument("sources", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--video", type=click.Path(dir_okay=False, path_type=Path), help="Write a .gif or .mp4 instead."
)
@click.option("--env", help="The environment to show, of a comparison's. [default: the first]")
@click.option("--agents", help="The agents to show, with commas between. [default: all]")
@click.option("--seed", type=int, help="The seed to show. [default: each agent's first]")
@click.option("--trials", is_flag=True, help="Show each agent's episodes in turn, as it learns.")
@click.option("--speed", default=1.0, show_default=True, help="A multiple of real speed.")
@click.option("--ghost/--no-ghost", default=True, help="Draw a planning agent's plan.")
@click.option(
    "--import",
    "modules",
    multiple=True,
    metavar="MODULE",
    help="A module that registers the environment. Repeatable.",
)
@click.option("--overwrite", is_flag=True, help="Replace the video if it exists.")
def play(
    sources: tuple[Path, ...],
    video: Path | None,
    env: str | None,
    agents: str | None,
    seed: int | None,
    trials: bool,
    speed: float,
    ghost: bool,
    modules: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Play recorded episodes side by side, in a window or as a video.

    SOURCES are folders that train or compare wrote, or saved recordings.
    """
    from motorlearn.envs.rendering.window import has_display
    from motorlearn.options import check_number
    from motorlearn.scripts.playback.player import Player
    from motorlearn.scripts.playback.show import Show
    from motorlearn.scripts.playback.sources import load_panels
    from motorlearn.scripts.playback.video import check_video_path, write_video

    check_number("--speed", speed, 0.01, 100)
    if video is not None:
        check_video_path(video)
        if video.exists() and not overwrite:
            raise ValueError(f"{video} exists: choose another name, or pass --overwrite.")
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise ValueError(f"{module} cannot be imported: {error}.") from error
    names = None if agents is None else [name.strip() for name in agents.split(",")]
    panels = load_panels(sources, env, names, seed, trials)
    if video is not None:
        write_video(panels, video, speed, ghost)
        click.echo(f"Wrote {video}.", err=True)
    elif has_display():
        Player(Show(panels, ghost), speed).run()
    else:
        raise ValueError("There is no display for a window: pass --video FILE.gif or FILE.mp4.")
