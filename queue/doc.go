// Package queue orders landings on one target, with no lock and no leader.
//
// There is one ordered log. Every party derives the same queue, clock and window
// from it with one pure function, the fold ([State.Apply]). A [Client] keeps a
// State in step with a [Log], and appends only to the log that it has folded. A
// [Party] is the behaviour on top: it serves as custodian while it waits,
// recovers from others' silence, and lands batches on a [Target].
//
// The log only decides whose turn it is. That no ungated commit is ever pushed
// rests on the Target's compare-and-swap alone. docs/protocol.md has the rules.
package queue
