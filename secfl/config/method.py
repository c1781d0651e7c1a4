"""What the config's method makes of it: its own settings, and its plan."""

from dataclasses import replace

from secfl.config.keys import table_of
from secfl.config.plugins import describe
from secfl.config.section import Section
from secfl.config.settings import Config
from secfl.errors import ConfigError
from secfl.methods import find_method
from secfl.privacy.interface import Plan
from secfl.protocols import SecflError
from secfl.run.scaling import allowance


def method_settings(config: Config) -> Section:
    """The table of the method that runs."""
    settings: Section = getattr(config, table_of(config.method))
    return settings


def method_plan(config: Config) -> Plan:
    """The budget and the uploads of the method that runs."""
    try:
        plan = find_method(config.method).plan(config, method_settings(config))
    except SecflError:
        raise
    except Exception as error:
        raise ConfigError(f"{config.method}.plan failed. {describe(error)}") from error
    if not isinstance(plan, Plan):
        raise ConfigError(f"{config.method}.plan must return a Plan.")
    if (scaling := allowance(config)) is None:
        return plan
    rest = {
        name: replace(other, share=other.share * (1 - scaling.share))
        for name, other in plan.budget.items()
        if other.part == scaling.part
    }
    if final := rest.get("final"):  # an NPZ file may turn out to hold images that need no scaling
        rest["final"] = replace(final, inherits=(*final.inherits, "scaling"))
    return replace(plan, budget={"scaling": scaling} | plan.budget | rest)
