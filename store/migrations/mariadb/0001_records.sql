-- The database's own default may be a character set with no room for four-byte characters.
CREATE TABLE IF NOT EXISTS head (
    format BIGINT NOT NULL PRIMARY KEY,
    revision BIGINT NOT NULL
) ENGINE = InnoDB;

INSERT IGNORE INTO head (format, revision) VALUES (1, 0);

CREATE TABLE IF NOT EXISTS records (
    kind VARCHAR(64) NOT NULL,
    id VARCHAR(36) NOT NULL,
    revision BIGINT NOT NULL,
    body LONGTEXT NOT NULL,
    PRIMARY KEY (kind, id)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;

CREATE TABLE IF NOT EXISTS changes (
    revision BIGINT NOT NULL PRIMARY KEY,
    touched LONGTEXT NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;
