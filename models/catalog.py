"""Every recipe, by name."""

from models import backbones, detection, generation, speech, text, vision

RECIPES = {
    recipe.name: recipe
    for family in (vision, backbones, detection, text, generation, speech)
    for recipe in family.RECIPES
}
