"""Reaching an engine, and saying why one cannot be reached."""


async def test_a_user_without_the_right_is_told_the_fix(lab, make_gateway):
    guest = make_gateway(lab.config({"name": lab.one, "user": "guest"}))
    error = (await guest.fails("flux.container.list", "denied"))["error"]
    assert "usermod -aG docker guest" in error["hint"]


async def test_a_host_without_docker_is_reported_or_left_out(lab, make_gateway, docker):
    name = docker.run("web")
    gateway = make_gateway(lab.config(lab.one, {"name": lab.two, "docker": "false"}))
    found = await gateway.ok("flux.container.list", name_filter=name)
    assert ([row["host"] for row in found["items"]], found["errors"]) == ([lab.one], [])
    await gateway.fails("flux.container.list", "missing_program", host=lab.two)


async def test_a_cut_link_is_made_again(lab, one, docker):
    name = docker.run("web", script="echo hello; exec sleep 999")
    await one.ok("flux.container.list")
    lab.control("cut", lab.one)
    assert (await one.ok("flux.container.logs", container_id=name))["items"][0]["message"] == "hello"
