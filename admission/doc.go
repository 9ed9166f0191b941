// Package admission decides what may start now on this host.
//
// All of a user's Tollgate processes draw on one budget, with no daemon. They
// share a table in a file, and each applies the same pure policy, [Decide], to
// it. A process starts only its own work, and wakes the others whose turn it is.
//
// Admission only ever delays a start. It never signals, pauses or ends work.
package admission
