"""The last step to a trainer: process groups, the loader, and the mixin for `Trainer`. Only here is torch imported."""
