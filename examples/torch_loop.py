"""Federated averaging in an application's own torch loop. No server sees a client's model.

mpirun -n 6 python examples/torch_loop.py
"""

from secfl.parties import Client, Server, run_federation
from secfl.protocols import MeanPlan

CLIENTS, ROUNDS = 3, 10
PLAN = MeanPlan(bound=100, clients=CLIENTS, max_weight=500)


def server(server: Server) -> None:
    for _ in range(ROUNDS):
        server.send(None, {}, server.mean(PLAN).value)


def client(client: Client) -> None:
    import torch  # only clients need it
    from sklearn.datasets import load_digits

    number = client.number
    images, labels = (torch.tensor(a[number::CLIENTS]) for a in load_digits(return_X_y=True))
    images = images.float() / 16
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
    for _ in range(ROUNDS):
        for _ in range(5):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[:350]), labels[:350]).backward()
            optimizer.step()
        client.share(model.state_dict(), PLAN, weight=350)
        model.load_state_dict({k: torch.tensor(v) for k, v in client.receive().arrays.items()})
    accuracy = (model.eval()(images[350:]).argmax(1) == labels[350:]).float().mean()
    print(f"client {number} accuracy {accuracy:.3f}\n", end="")


if __name__ == "__main__":
    run_federation(server, client, clients=CLIENTS)
