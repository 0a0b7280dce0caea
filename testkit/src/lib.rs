//! Real servers, a faulty proxy and child processes for tests.
