package cluster

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/exitvane/exitvane/internal/store/codec"
)

// retention is how long the keys outlive the last node.
const retention = 30 * 24 * time.Hour

//go:embed lua
var luaFiles embed.FS

var (
	exchangeScript = loadScript("exchange")
	claimScript    = loadScript("claim")
	draftScript    = loadScript("draft")
	commitScript   = loadScript("commit")
	leaveScript    = loadScript("leave")
)

func loadScript(name string) *valkey.Lua {
	source := fmt.Sprintf("local FORMAT, RETENTION = %d, %d\n", codec.Version, int(retention.Seconds()))
	for _, part := range []string{"common", name} {
		text, _ := luaFiles.ReadFile("lua/" + part + ".lua") // The files are embedded.
		source += string(text)
	}
	return valkey.NewLuaScript(source)
}

// server is one node's connection to one environment's keys.
type server struct {
	client   valkey.Client
	prefix   string
	node     string
	timeouts timeouts
}

func connectServer(a Address, environment, node string, limits timeouts) (*server, error) {
	config, err := a.loadTLSConfig()
	if err != nil {
		return nil, err
	}
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{a.hostPort}, Username: a.user, Password: a.password, SelectDB: a.database, TLSConfig: config,
		Dialer: net.Dialer{Timeout: limits.call},
		// One pipelined connection, on which a call that times out does not affect the others.
		ForceSingleClient: true, PipelineMultiplex: -1, AlwaysPipelining: true,
		DisableCache: true, DisableRetry: true,
		ReadBufferEachConn: 64 << 10, WriteBufferEachConn: 64 << 10,
	})
	s := &server{client: client, prefix: "exitvane:{" + codec.EscapeName(environment) + "}:", node: node, timeouts: limits}
	if err == nil {
		err = s.checkVersion()
	}
	if err == nil {
		return s, nil
	}
	if client != nil {
		client.Close()
	}
	return nil, err
}

// minRedisVersion is the first Redis with XTRIM MINID. An older one fails halfway
// through commit.lua, and the keys that it leaves are then dropped as damaged.
var minRedisVersion = []int{6, 2}

const upgradeAdvice = "shared state needs Redis 6.2 or later, or Valkey, so nothing was written; upgrade the server"

// checkVersion uses HELLO, since INFO is among the rights that the manual withholds.
func (s *server) checkVersion() error {
	hello, err := s.runCommand(context.Background(), s.client.B().Arbitrary("HELLO", "3").Build()).AsMap()
	if err != nil && strings.Contains(err.Error(), "unknown command") {
		return errors.New("it is older than Redis 6; " + upgradeAdvice)
	} else if err != nil {
		return err
	}
	field := hello["version"]
	version, _ := field.ToString() // A server that gives none is accepted.
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, minRedisVersion) < 0 {
		return fmt.Errorf("it is Redis %s; %s", version, upgradeAdvice)
	}
	return nil
}

func (s *server) runCommand(ctx context.Context, command valkey.Completed) valkey.ValkeyResult {
	ctx, cancel := context.WithTimeout(ctx, s.timeouts.call)
	defer cancel()
	return s.client.Do(ctx, command)
}

// runScript passes the keys of common.lua and then moreKeys. The arguments are the node, numbers and batches.
func (s *server) runScript(ctx context.Context, script *valkey.Lua, moreKeys []string, batches [][]byte, numbers ...int64) valkey.ValkeyResult {
	keys, args := append([]string{"meta", "log", "snapshot", "nodes", "draft", "lease"}, moreKeys...), []string{s.node}
	for i := range keys {
		keys[i] = s.prefix + keys[i]
	}
	for _, number := range numbers {
		args = append(args, strconv.FormatInt(number, 10))
	}
	for _, batch := range batches {
		args = append(args, valkey.BinaryString(batch))
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeouts.call)
	defer cancel()
	return script.Exec(ctx, s.client, keys, args)
}
