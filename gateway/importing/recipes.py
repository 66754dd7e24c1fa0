"""What `import` says of a server that has a recipe. Nothing of the recipe is copied into the configuration."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from gateway.config.servers import Server
from gateway.recipes.applying import names_folder
from gateway.recipes.format import recipe_named
from gateway.recipes.matching import recipe_of


def recipe_notes(server: Server) -> Iterator[str]:
    if name := recipe_of(server):
        yield f"The {name} recipe applies to it. `wicket lock` shows what that sets, and `recipe: none` turns it off."
        denied = recipe_named(name).settings.deny
        if lifted := [tool for tool in server.allow or () if any(fnmatchcase(tool.lower(), d.lower()) for d in denied)]:
            yield f"The recipe denies {', '.join(lifted)}, but the host's list, which is now `allow`, lifts that."
        for variable, value in recipe_named(name).settings.env.items():
            if names_folder(value) and variable not in server.env and server.command is None:
                yield f"Each caller starts with no data. To keep what it has so far, set {variable} in `env`."
