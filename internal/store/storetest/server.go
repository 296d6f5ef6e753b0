// Package storetest gives a test engines with stores, and a real Valkey or Redis server.
package storetest

import (
	"bufio"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/valkey-io/valkey-go"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// Server is a server on a loopback port, which it keeps across restarts. It
// saves only when told to, and is killed when the test ends.
type Server struct {
	Addr string

	t       testing.TB
	program string
	args    []string
	process *exec.Cmd
}

// StartServer starts a server with further command-line arguments.
func StartServer(t testing.TB, args ...string) *Server { return startServer(t, "--port", args) }

// StartTLSServer starts a server that speaks only TLS; args name its certificate files.
func StartTLSServer(t testing.TB, args ...string) *Server {
	return startServer(t, "--tls-port", append(args, "--port", "0"))
}

func startServer(t testing.TB, portFlag string, args []string) *Server {
	t.Helper()
	s := &Server{t: t, program: need.FindProgram(t, "valkey-server", "redis-server")}
	port := strconv.Itoa(harness.FreePort(t))
	s.Addr = "127.0.0.1:" + port
	s.args = append([]string{"--bind", "127.0.0.1", portFlag, port, "--save", "", "--dir", t.TempDir()}, args...)
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

// URL is the state setting for a server without password or TLS.
func (s *Server) URL() string { return "valkey://" + s.Addr }

// Restart kills the server if it runs, and returns once a new one is ready.
func (s *Server) Restart() {
	s.t.Helper()
	harness.WaitUntil(s.t, "the server's port to be free", func() bool {
		s.Kill()
		ready, log := s.launchProcess()
		// A process that another test is starting holds, for a moment, every socket that was open.
		if !ready && !strings.Contains(log, "Address already in use") {
			s.t.Fatalf("%s did not start:\n%s", s.program, log)
		}
		return ready
	})
}

func (s *Server) launchProcess() (ready bool, log string) {
	process := exec.Command(s.program, s.args...)
	output, err := process.StdoutPipe()
	if err == nil {
		process.Stderr = process.Stdout
		err = process.Start()
	}
	if err != nil {
		s.t.Fatal(err)
	}
	s.process = process
	// The little that it logs afterwards fits in the pipe.
	for lines := bufio.NewScanner(output); !ready && lines.Scan(); {
		ready, log = strings.Contains(lines.Text(), "Ready to accept connections"), log+lines.Text()+"\n"
	}
	return ready, log
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

// RunCommand runs a command on a server without password or TLS, and fails the test if it fails.
func (s *Server) RunCommand(command ...string) *valkey.ValkeyMessage {
	s.t.Helper()
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{s.Addr}, ForceSingleClient: true, DisableCache: true})
	if err != nil {
		s.t.Fatal(err)
	}
	defer client.Close()
	response, err := client.Do(s.t.Context(), client.B().Arbitrary(command...).Build()).ToMessage()
	if err != nil && !valkey.IsValkeyNil(err) {
		s.t.Fatalf("%s: %v", command[0], err)
	}
	return &response
}
