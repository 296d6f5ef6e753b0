package file

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	bolt "go.etcd.io/bbolt"
)

// bbolt trusts every page but the first two, and so does its own Check: a page number outside
// the file, or a huge length, is a fatal error that no recover catches. So Check runs in a
// child process, which is this binary with checkPathVariable set.
const checkPathVariable = "EXITVANE_CHECK_STATE_FILE"

// The child's exit statuses.
const (
	statusRuntimeFatal = 2
	statusInconsistent = 3
	statusCannotOpen   = 4
)

func init() {
	path := os.Getenv(checkPathVariable)
	if path == "" {
		return
	}
	f, err := openDatabase(path, true)
	if err != nil {
		fmt.Println(err)
		syscall.Exit(statusCannotOpen)
	}
	if err := f.db.View(func(tx *bolt.Tx) error { return <-tx.Check() }); err != nil {
		fmt.Println(err)
		syscall.Exit(statusInconsistent)
	}
	syscall.Exit(0)
}

// checkIntegrity returns nil if bbolt can safely use the file, and an error that wraps errDamaged if it cannot.
func checkIntegrity(path string) error {
	executable, err := os.Executable()
	if err != nil {
		return fmt.Errorf("checking the state file: %w", err)
	}
	child := exec.Command(executable)
	child.Env = append(os.Environ(), checkPathVariable+"="+path, "GOTRACEBACK=none")
	output, err := child.Output()
	message, _, _ := strings.Cut(string(output), "\n")
	exited, _ := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return nil
	case exited != nil && exited.ExitCode() == statusInconsistent:
		return wrapDamage(errors.New(message))
	case exited != nil && exited.ExitCode() == statusRuntimeFatal:
		return wrapDamage(errors.New("a page has a number or a length that lies outside the file"))
	}
	return fmt.Errorf("checking the state file: %w %s", err, message)
}
