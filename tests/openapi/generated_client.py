"""Takes a turn with the client that openapi-python-client has generated, and prints its text."""

import sys

from onbook_client import AuthenticatedClient
from onbook_client.api.default import create_session, create_turn, list_turns
from onbook_client.models import NewSession, NewTurn

url, token = sys.argv[1:]
with AuthenticatedClient(base_url=url, token=token) as client:
    session = create_session.sync(client=client, body=NewSession(title="Generated"))
    turn = create_turn.sync(session.id, client=client, body=NewTurn(prompt="Hello"))
    assert list_turns.sync(session.id, client=client).items == [turn]
    print(turn.state, turn.text)
