package git

import (
	"os"
	"slices"
	"strings"
)

// Each pattern is a name, or a prefix followed by "*".
var (
	// placeVariables tie git to one repository or to the operation that ran a hook.
	placeVariables = []string{
		"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_COMMON_DIR", "GIT_CONFIG", "GIT_DIR", "GIT_GRAFT_FILE",
		"GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_INTERNAL_SUPER_PREFIX", "GIT_NO_REPLACE_OBJECTS",
		"GIT_OBJECT_DIRECTORY", "GIT_PREFIX", "GIT_REPLACE_REF_BASE", "GIT_SHALLOW_FILE", "GIT_WORK_TREE",

		"GITHEAD_*", "GIT_ATTR_SOURCE", "GIT_AUTHOR_*", "GIT_CHERRY_PICK_HELP", "GIT_EDITOR", "GIT_NAMESPACE",
		"GIT_PAGER", "GIT_PAGER_IN_USE", "GIT_PUSH_CERT*", "GIT_PUSH_OPTION_*", "GIT_QUARANTINE_PATH",
		"GIT_REFLOG_ACTION", "GIT_SEQUENCE_EDITOR", "GIT_TRACE2_PARENT_*",
		"GIT_GLOB_PATHSPECS", "GIT_ICASE_PATHSPECS", "GIT_LITERAL_PATHSPECS", "GIT_NOGLOB_PATHSPECS",
	}
	// setupVariables come with hooks too, but the git that this package starts needs them:
	// containers pass safe.directory and credentials this way.
	setupVariables = []string{
		"GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_*", "GIT_CONFIG_PARAMETERS", "GIT_CONFIG_VALUE_*", "GIT_EXEC_PATH",
	}
)

// IsRepoVariable reports whether git uses the named environment variable to find a repository,
// or sets it for hooks. A gate that inherited one could write to the caller's repository.
func IsRepoVariable(name string) bool {
	return listed(placeVariables, name) || listed(setupVariables, name)
}

func listed(patterns []string, name string) bool {
	return strings.HasPrefix(name, "GIT") && slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return name == prefix || open && strings.HasPrefix(name, prefix)
	})
}

func inheritedEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return listed(placeVariables, name)
	})
}
