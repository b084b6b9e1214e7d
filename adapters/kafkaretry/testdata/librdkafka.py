"""librdkafka's mock cluster, or a consumer on it. Both print JSON Lines, and end when stdin does.

    librdkafka.py cluster TOPIC...
    librdkafka.py consume BROKER GROUP TOPIC STRATEGY
"""

import json
import select
import sys

from confluent_kafka import Consumer, Producer


def emit(**fields):
    print(json.dumps(fields), flush=True)


def cluster(*topics):
    owner = Producer({"test.mock.num.brokers": 3, "log_level": 0})
    for topic in topics:  # Asking for one creates it, with four partitions.
        brokers = owner.list_topics(topic, timeout=30).brokers
    emit(Brokers=[f"{b.host}:{b.port}" for b in brokers.values()])
    sys.stdin.read()


def consume(broker, group, topic, strategy):
    consumer = Consumer({
        "bootstrap.servers": broker, "group.id": group, "partition.assignment.strategy": strategy,
        "auto.offset.reset": "earliest", "auto.commit.interval.ms": 100,
        "session.timeout.ms": 3000, "heartbeat.interval.ms": 100, "fetch.wait.max.ms": 50,
    })
    consumer.subscribe([topic], on_assign=lambda _, added: emit(Assigned=len(added)))
    while not select.select([sys.stdin], [], [], 0)[0]:
        record = consumer.poll(0.05)
        if record is not None and not record.error():
            emit(Value=record.value().decode(), Headers={name: value.decode() for name, value in record.headers() or []})
    consumer.close()


{"cluster": cluster, "consume": consume}[sys.argv[1]](*sys.argv[2:])
