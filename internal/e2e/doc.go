// Package e2e holds the tests that drive the tollgate command as a user would,
// with real git, toolchains and processes.
package e2e
