CREATE TABLE outbox (
    destination VARCHAR(32) NOT NULL,
    place BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (destination, place)
);

CREATE TABLE outbox_totals (
    destination VARCHAR(32) NOT NULL PRIMARY KEY,
    written BIGINT NOT NULL,
    dropped BIGINT NOT NULL
);

INSERT INTO outbox_totals (destination, written, dropped) VALUES ('nova', 0, 0), ('bus', 0, 0);
