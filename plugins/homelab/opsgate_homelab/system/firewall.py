"""A host's firewall rules, without those that ufw and container engines make for their own plumbing."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

READ_FIREWALL = {
    "ufw": "ufw status verbose",
    "nft": "nft --stateless list ruleset",
    # nft cannot see the rules of legacy iptables.
    "iptables": """if command -v nft >/dev/null; then kind=-legacy; else kind=; fi
for family in ip ip6; do echo "family $family"; ${family}tables$kind-save 2>/dev/null; done; :""",
}
"""Scripts for root."""

_MANAGED_CHAIN = r"(?:ufw6?-|DOCKER|NETAVARK|CNI-)\S*"
_MANAGED_TABLES = ("docker-bridges", "netavark")
_TO_MANAGED_CHAIN = rf"(?:jump|goto|-j|-g) {_MANAGED_CHAIN}"
_PLUMBING = re.compile(rf"{_TO_MANAGED_CHAIN}|\b(?:docker0|docker_gwbridge|br-[0-9a-f]{{12}})\b")
# For each published port, Docker lets the container reach itself, and keeps others from a port on loopback.
_RULE_FOR_A_PORT = re.compile(
    r"ip6? saddr (\S+) ip6? daddr \1 \w+ dport \d+ masquerade|-s (\S+) -d \2 .*-j MASQUERADE"
    r'|ip daddr 127\.\S+ iifname != "lo" \w+ dport \d+ drop|-d 127\.\S+ ! -i lo .*--dport \d+ -j DROP'
)


@dataclass
class Chain:
    program: str
    family: str
    table: str
    name: str
    hook: str = ""
    policy: str = ""
    rules: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.family} {self.table} {self.name}"

    def own_rules(self) -> list[str]:
        """DOCKER-USER is the chain that Docker leaves to the owner."""
        if self.name == "DOCKER-USER":
            return [rule for rule in self.rules if rule not in ("return", "-j RETURN")]
        if self.table in _MANAGED_TABLES or re.fullmatch(_MANAGED_CHAIN, self.name):
            return []
        if self.hook == "input" or self.family not in ("ip", "ip6"):  # a rule there that names a bridge is the owner's
            return [rule for rule in self.rules if not re.search(_TO_MANAGED_CHAIN, rule)]
        return [rule for rule in self.rules if not (_PLUMBING.search(rule) or _RULE_FOR_A_PORT.fullmatch(rule))]


@dataclass(frozen=True)
class Ufw:
    is_active: bool
    defaults: str
    rules: list[str]


def parse_ufw(lines: Iterable[str]) -> Ufw:
    text = "\n".join(lines)
    defaults = re.search(r"(?m)^Default: (.*)", text)
    rows = [" ".join(line.split()) for line in text.partition("\n--")[2].split("\n")[1:]]
    rules = [re.sub(r" ((?:ALLOW|DENY|REJECT|LIMIT) (?:IN|OUT|FWD)) ", r" \1 from ", row, count=1) for row in rows]
    # ufw lists most rules a second time, for IPv6.
    twins = {rule.replace(" (v6)", "") for rule in rules if " (v6)" in rule} & set(rules)
    merged = [rule for rule in rules if " (v6)" not in rule or rule.replace(" (v6)", "") not in twins]
    return Ufw("Status: active" in text, defaults[1] if defaults else "", merged)


def parse_nft(lines: Iterable[str]) -> list[Chain]:
    """A set or a map comes out as a chain whose one rule is its elements."""
    chains: list[Chain] = []
    family = table = ""
    for line in _joined(lines):
        if found := re.match(r"table (\S+) (\S+) \{", line):
            family, table = found.groups()
        elif found := re.fullmatch(r"\t(\w[\w ]*) (\S+) \{.*", line):
            chains.append(Chain("nftables", family, table, found[2] if found[1] == "chain" else f"@{found[2]}"))
        elif not (chains and line.startswith("\t\t")):
            continue
        elif found := re.match(r"\s+type \w+ hook (\w+) .*policy (\w+);", line):
            chains[-1].hook, chains[-1].policy = found.groups()
        elif not chains[-1].name.startswith("@") or line.strip().startswith("elements"):
            chains[-1].rules.append(" ".join(re.sub(r"\bcounter\b(?! name)", "", line).split()))
    return chains


def parse_iptables(lines: Iterable[str]) -> list[Chain]:
    chains: dict[tuple[str, str, str], Chain] = {}
    family = table = ""
    for line in lines:
        if line.startswith("family "):
            family = line.removeprefix("family ")
        elif line.startswith("*"):
            table = line[1:]
        elif found := re.match(r":(\S+) (\S+)", line):
            chain = chains[family, table, found[1]] = Chain("iptables", family, table, found[1])
            if found[2] != "-":
                chain.hook, chain.policy = found[1].lower(), found[2].lower()
        elif (found := re.match(r"-A (\S+) (.*)", line)) and (family, table, found[1]) in chains:
            chains[family, table, found[1]].rules.append(found[2])
    return list(chains.values())


def _joined(lines: Iterable[str]) -> Iterator[str]:
    """nft breaks a long list of elements after a comma."""
    begun: list[str] = []
    for line in lines:
        begun.append(line)
        if not line.endswith(","):
            yield " ".join(begun)
            begun = []
