"""Write docs/settings.md from the agents' configs: python docs/make_settings.py"""

from pathlib import Path

from rltf.agents import AGENTS
from rltf.cli.flags import groups_of, value_form
from rltf.errors import flag

HEAD = """# Settings

Written by `python docs/make_settings.py`. Each flag is also a Python keyword and a key of a config file, with
underscores for its hyphens. A preset, and for a few settings the spaces, can change these defaults. A setting marked *
cannot change on a restore.
"""


def shown(default):
    text = " ".join(map(str, default)) if isinstance(default, tuple) else str(default)
    return {"True": "on", "False": "off", "": "none", "{}": "none"}.get(text, text)


def page():
    sections, fixed = {}, set()
    for agent, agent_type in AGENTS.items():
        fixed.update(agent_type.config_type.fixed_by("network", "run"))
        for title, fields in groups_of(agent_type.config_type):
            for name, field in fields.items():
                sections.setdefault(title, {}).setdefault((name, field.description), {})[agent] = field
    lines = [HEAD]
    for title, settings in sections.items():
        takers = [agent for agent in AGENTS if any(agent in fields for fields in settings.values())]
        lines += [f"## {title}\n", *([f"Of {', '.join(takers)}.\n"] if len(takers) < len(AGENTS) else [])]
        lines += ["| flag | default | meaning |", "|---|---|---|"]
        for (name, meaning), fields in settings.items():
            defaults = {}
            for agent, field in fields.items():
                defaults.setdefault(shown(field.default), []).append(agent)
            alike = list(defaults.values()) == [takers]
            default = "; ".join(text if alike else f"{', '.join(agents)}: {text}" for text, agents in defaults.items())
            usage = f"{flag(name)} {value_form(field).get('metavar', '')}".strip().replace("|", "\\|")
            lines.append(f"| `{usage}`{' *' * (name in fixed)} | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")
