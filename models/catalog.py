"""Every recipe, by name."""

from models import backbones, detection, speech, text, vision

RECIPES = {recipe.name: recipe for family in (vision, backbones, detection, text, speech) for recipe in family.RECIPES}
