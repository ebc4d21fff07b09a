CREATE TABLE IF NOT EXISTS outbox (
    destination VARCHAR(32) NOT NULL,
    place BIGINT NOT NULL,
    body LONGTEXT NOT NULL,
    PRIMARY KEY (destination, place)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;

CREATE TABLE IF NOT EXISTS outbox_totals (
    destination VARCHAR(32) NOT NULL PRIMARY KEY,
    written BIGINT NOT NULL,
    dropped BIGINT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;

INSERT IGNORE INTO outbox_totals (destination, written, dropped) VALUES ('nova', 0, 0), ('bus', 0, 0);
