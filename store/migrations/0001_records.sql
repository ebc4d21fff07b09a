CREATE TABLE head (
    format BIGINT NOT NULL,
    revision BIGINT NOT NULL
);

INSERT INTO head (format, revision) VALUES (1, 0);

CREATE TABLE records (
    kind VARCHAR(64) NOT NULL,
    id VARCHAR(36) NOT NULL,
    revision BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);

CREATE TABLE changes (
    revision BIGINT NOT NULL PRIMARY KEY,
    touched TEXT NOT NULL
);
