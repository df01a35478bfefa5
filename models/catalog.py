"""Every recipe, by name."""

from models import generation, speech, text, vision

RECIPES = {recipe.name: recipe for family in (vision, text, generation, speech) for recipe in family.RECIPES}
