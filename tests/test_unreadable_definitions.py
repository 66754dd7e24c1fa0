"""Definitions that cannot be read at all, or that are sound only while their server is alone."""

from tests.support.servers import tool


def test_a_tool_with_no_name_costs_only_itself_and_lock_says_so(wicket):
    puppet = wicket.puppet(more_tools=[{"name": None, "description": "Has no name"}])
    said = wicket.configure({"p": puppet}).run("lock", "--yes").stderr
    assert "is left out, as it has no name" in said and "Has no name" in said
    assert wicket.start().host().text("p__echo")


def test_output_schemas_of_two_servers_that_share_an_id_are_left_out(wicket):
    def giving(name, address, field):
        return tool(name, outputSchema={"$id": address, "type": "object", "required": [field]})

    servers = {
        name: wicket.puppet(name, tools=[giving("clashing", "urn:result", name), giving("same", "urn:same", "x")])
        for name in "ab"
    }
    assert "the same `$id`" in wicket.configure(servers).run("lock", "--yes").stderr
    tools = wicket.start().host().tools()
    assert [name for name in tools if "outputSchema" in tools[name]] == ["a__same", "b__same"]
