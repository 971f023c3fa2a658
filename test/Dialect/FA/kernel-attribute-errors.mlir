// RUN: fa-opt %s -split-input-file -verify-diagnostics

// expected-error @+1 {{expects fa.target to be a string}}
module attributes {fa.target = 90} {}

// -----

// expected-error @+1 {{expects fa.schedule to be an #fa.schedule}}
module attributes {fa.schedule = "fast"} {}

// -----

// expected-error @+1 {{expects fa.parameters to be an array}}
module attributes {fa.parameters} {}

// -----

// expected-error @+1 {{expects fa.threads to be a count}}
module attributes {fa.threads = 0} {}

// -----

// expected-error @+1 {{expects fa.shared_bytes to be a count}}
module attributes {fa.shared_bytes = -1} {}
