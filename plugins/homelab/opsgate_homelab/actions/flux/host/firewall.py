from dataclasses import dataclass
from ipaddress import ip_address

from pydantic import Field

from opsgate import Context, Failed, HostInput, HostResult, Machine, Page, Paged
from opsgate_homelab.actions.flux.host.ports import PortRow, container_ports, merged_ports
from opsgate_homelab.system.firewall import READ_FIREWALL, Chain, Ufw, parse_iptables, parse_nft, parse_ufw
from opsgate_homelab.system.formatting import clipped
from opsgate_homelab.system.scripts import ScriptOutput, run_scripts
from opsgate_homelab.tools import flux


class FirewallInput(HostInput, Paged):
    limit: int = Field(100, ge=1, le=1000)


class FirewallRule(HostResult):
    chain: str
    """`ufw`, or a chain's family, table and name."""
    rule: str


class PublishedPort(HostResult):
    port: int
    protocol: str
    addresses: list[str]
    container: str | None
    bypasses_firewall: bool
    """It is open beyond loopback, on a host whose rules for incoming traffic do not bind it."""


class FirewallSummary(HostResult):
    firewall: str
    """ufw, nftables, iptables or none."""
    note: str | None


class FirewallPage(Page[FirewallRule]):
    hosts: list[FirewallSummary]
    published: list[PublishedPort]


@dataclass(frozen=True)
class HostFirewall:
    summary: FirewallSummary
    rules: list[FirewallRule]
    published: list[PublishedPort]


@flux.read("host", "firewall", scope="fleet")
async def firewall(context: Context, params: FirewallInput) -> FirewallPage:
    """The rules of ufw, nftables or iptables, in order, beside the ports that Docker publishes past them.

    The chains that ufw and Docker keep for themselves are left out. It needs sudo. host.ports lists what listens.
    """
    answers, errors = await context.each(context.hosts(params.host), _read, need_one=True)
    return FirewallPage(
        items=[rule for found in answers.values() for rule in found.rules],
        hosts=[found.summary for found in answers.values()],
        published=[port for found in answers.values() for port in found.published],
        errors=errors,
    )


async def _read(machine: Machine) -> HostFirewall:
    outputs = await _run(machine)
    ufw = parse_ufw(outputs["ufw"].lines)
    chains = parse_nft(outputs["nft"].lines) + parse_iptables(outputs["iptables"].lines)
    filtering = [chain for chain in chains if chain.hook == "input" and (chain.policy == "drop" or chain.own_rules())]
    name = "ufw" if ufw.is_active else filtering[0].program if filtering else "none"
    published = [
        PublishedPort(
            host=machine.name,
            port=row.port,
            protocol=row.protocol,
            addresses=row.addresses,
            container=row.container,
            bypasses_firewall=name != "none" and _is_open_to_others(row),
        )
        for row in merged_ports(await container_ports(machine))
        if row.state != "reserved"
    ]
    notes = []
    if name == "none":
        notes.append("No rule filters incoming traffic." + (" ufw is installed, and off." if outputs["ufw"].ok else ""))
    if any(port.bypasses_firewall for port in published):
        bypassed = "ufw" if ufw.is_active else "input chains"
        notes.append(
            f"Docker's published ports bypass {bypassed}: only DOCKER-USER and other forward chains filter them. "
            "To close one, publish it on 127.0.0.1."
        )
    summary = FirewallSummary(host=machine.name, firewall=name, note=" ".join(notes) or None)
    return HostFirewall(summary, _rules(machine, ufw, chains), published)


async def _run(machine: Machine) -> dict[str, ScriptOutput]:
    outputs = await run_scripts(machine, READ_FIREWALL, machine.context.limits.timeout, sudo=True)
    for program, output in outputs.items():
        if not (output.ok or output.missing):
            raise Failed(f"{program} failed on {machine.name}: {output.reason}", "So its rules are not known.")
    if not (outputs["nft"].ok or outputs["ufw"].ok or parse_iptables(outputs["iptables"].lines)):
        machine.context.note(f"{machine.name} has no nft or ufw, and no iptables rules. No other firewall is read.")
    return outputs


def _rules(machine: Machine, ufw: Ufw, chains: list[Chain]) -> list[FirewallRule]:
    rows = [("ufw", rule) for rule in (*ufw.rules, f"default: {ufw.defaults}")] if ufw.is_active else []
    for chain in chains:
        rules = chain.own_rules()
        # ufw sets the policies of this table, and Docker that of its FORWARD chain.
        is_managed = chain.title.startswith(("ip filter ", "ip6 filter ")) and (
            ufw.is_active or chain.name == "FORWARD"
        )
        if chain.policy and (rules or (chain.policy == "drop" and not is_managed)):
            rules.append(f"default for {chain.hook}: {chain.policy}")
        rows += [(chain.title, rule) for rule in rules]
    mask = machine.context.mask
    return [FirewallRule(host=machine.name, chain=chain, rule=clipped(mask(rule), 400)) for chain, rule in rows]


def _is_open_to_others(row: PortRow) -> bool:
    return any(address == "*" or not ip_address(address).is_loopback for address in row.addresses)
