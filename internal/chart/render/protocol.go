package render

import (
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
)

// Parent and child exchange gob messages over the child's stdin and stdout. A
// new child sends one empty fromChild. After that the parent sends a job, and
// answers the child's questions until it is done.

// childVariable turns this executable into a child.
const childVariable = "HELMFLOW_RENDER_CHILD"

// The exit codes of a child that ends itself at a limit.
const (
	exitCPU    = 71
	exitMemory = 72
)

type toChild struct {
	// Piece is a part of the next job's input. Sent whole, a large one would be held twice.
	Piece  []byte
	Job    *job
	Answer answer
}

type task int

const (
	taskRender task = iota
	taskDescribe
	taskAdd
	taskIndex
	taskCRDs
	taskMentioned
	taskParse
)

type job struct {
	Task task
	// Files and Words are for the tasks that add them and look for them.
	Files     []*pack.File
	Words     []string
	Request   Request // Its Lookup is nil.
	CanLookup bool
	Limits    limits
}

// answer is the reply to a lookup or the output of the post-renderer. When it
// is Refused, the parent keeps the error.
type answer struct {
	Status  int
	Body    []byte
	Refused bool
}

type messageKind int

const (
	kindReady      messageKind = iota
	kindLookup                 // Body is a request URI.
	kindPostRender             // Body is a manifest.
	kindDone                   // Body is the release, or another task's result.
	kindFailed                 // Body is a message.
)

type fromChild struct {
	Kind      messageKind
	Body      []byte
	Treatment fault.Treatment
	Warnings  []string
}
