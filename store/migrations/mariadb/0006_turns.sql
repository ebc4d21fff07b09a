-- The row whose token is 0 has the last place that was given out.
CREATE TABLE IF NOT EXISTS turns (
    token BIGINT NOT NULL PRIMARY KEY,
    place BIGINT NOT NULL,
    seconds BIGINT NOT NULL
) ENGINE = InnoDB;

INSERT IGNORE INTO turns (token, place, seconds) VALUES (0, 0, 0);
