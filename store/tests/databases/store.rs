//! One test for each database. Its cases share a server, and each has a database of its own.

use crate::engine::{Engine, Product};
use crate::{opening, tcp, writing};

#[tokio::test(flavor = "multi_thread")]
async fn sqlite() {
    let engine = Engine::install(Product::Sqlite).await;
    on_any_database(&engine).await;
    opening::only_one_server_gets_in(&engine).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn postgresql() {
    on_a_server(Product::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mariadb() {
    on_a_server(Product::MariaDb).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql() {
    on_a_server(Product::MySql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn galera() {
    on_a_server(Product::Galera).await;
}

async fn on_a_server(product: Product) {
    let mut engine = Engine::install(product).await;
    if product != Product::Postgres {
        opening::an_interrupted_migration_is_finished(&engine).await;
    }
    if product == Product::Galera {
        opening::a_running_server_that_takes_no_turns_stops_the_start(&engine).await;
    }
    on_any_database(&engine).await;
    opening::a_wrong_password_is_not_shown(&engine).await;
    Box::pin(tcp::passwords_and_certificates_are_checked(&mut engine)).await;
}

async fn on_any_database(engine: &Engine) {
    Box::pin(writing::only_a_write_that_succeeds_is_stored(engine)).await;
    Box::pin(opening::a_database_that_cannot_be_trusted_stops_the_start(engine)).await;
}
