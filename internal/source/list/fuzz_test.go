package list

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func listFuzzSeeds(t testing.TB) []string {
	seeds := []string{
		"sep=;\nip;port;pass\n\"a\nb\";1;\"\"\"\"\n",
		`{"a.example:1":{"ports":{"http":1}},"data":[["ip","port"],["::1",2]]}`,
		"{\"ip\":\"192.0.2.1\",\"port\":1,\"cohort\":\"a b\"}\n{\"url\":\"u-{id}:p@a.example:1-3\"}",
		"192.0.2.1:1:u:p DE\nu,p,a.example,1,AS7\na.example:1:b.example:2 # country=de",
	}
	for _, name := range slices.Sorted(maps.Keys(loadExpectedExits(t))) {
		seeds = append(seeds, readSample(t, name))
	}
	return seeds
}

// assertRoundTrips holds for any input: nothing panics, and each exit is one that Format can write.
func assertRoundTrips(t *testing.T, data []byte) {
	_, _ = ParseGateway(string(data), Defaults{}, false)
	l, err := Parse(data)
	if err != nil {
		return
	}
	for _, e := range l.Exits(Defaults{})[:min(l.Len(), 20)] {
		line := FormatExit(e)
		if again, err := ParseLine(line, Defaults{}); len(line) <= maxLineSize && (err != nil || len(again) != 1 || again[0] != e) {
			t.Fatalf("%q reads as %q, %v; it came from %q", line, formatExits(again), err, data)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range listFuzzSeeds(f) {
		f.Add([]byte(seed))
	}
	f.Fuzz(assertRoundTrips)
}

func TestExitsOfADamagedListReadTheSameOnceFormatted(t *testing.T) {
	random, seeds := rand.New(rand.NewPCG(1, 2)), listFuzzSeeds(t)
	marks := []string{"", ":", "@", ",", ";", "|", " ", "\t", "\n", `"`, "'", "[", "]", "{", "}", "#", "/", ".", "-", "%", "\x00", "\xff", "\u00a0", "é", "::", "0"}
	for range 5000 {
		text := seeds[random.IntN(len(seeds))]
		for range 1 + random.IntN(6) {
			at := random.IntN(len(text) + 1)
			text = text[:at] + marks[random.IntN(len(marks))] + text[min(at+random.IntN(12)*random.IntN(2), len(text)):]
		}
		assertRoundTrips(t, []byte(text))
	}
}

func BenchmarkParse100000Lines(b *testing.B) {
	for _, format := range []struct{ name, head, line, foot string }{
		{"text", "", "%s:8080:crawler:s3cret\n", ""},
		{"url", "", "socks5://crawler:s3cret@%s:1080\n", ""},
		{"annotated", "", "%s:3128 DE-H-S! +\n", ""},
		{"csv", "ip,port,user,password,protocol,country\n", "%s,8080,crawler,s3cret,HTTP,Germany\n", ""},
		{"headless", "", "%s,8080,crawler,s3cret,DE\n", ""},
		{"json", `{"results":[`, `{"ip":"%s","port":8080,"username":"crawler","password":"s3cret","country_code":"DE"},` + "\n", "null]}"},
	} {
		data := []byte(format.head)
		for i := range 100_000 {
			data = fmt.Appendf(data, format.line, fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255))
		}
		data = append(data, format.foot...)
		b.Run(format.name, func(b *testing.B) {
			for b.Loop() {
				if l, err := Parse(data); err != nil || l.Len() != 100_000 {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkRefusal is the cost of lists that are far past a limit.
func BenchmarkRefusal(b *testing.B) {
	const size = 100 << 20
	fill := func(head, line string) string { return head + strings.Repeat(line, size/len(line)) }
	for _, list := range []struct {
		name string
		text func() string
	}{
		{"ranges", func() string { return strings.Repeat("gate.example:10001-11000:u:p\n", 1100) }},
		{"words", func() string { return fill("", "some words, of a log: 12:30 | no exit\n") }},
		{"long lines", func() string { return fill("", strings.Repeat("a, b: c; ", 900)+"\n") }},
		{"comments", func() string { return fill("", "# some words, of a log\n") }},
		{"headers", func() string { return fill("", "host,port\n") }},
		{"objects", func() string { return fill("", `{"level":"info","n":1}`+"\n") }},
		{"array", func() string { return fill("[", `{"level":"info","n":1},`) + "1]" }},
	} {
		b.Run(list.name, func(b *testing.B) {
			data := []byte(list.text())
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Parse(data); err == nil {
					b.Fatal("it was read")
				}
			}
		})
	}
}
