package list

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/exitvane/exitvane/internal/exit"
)

// formatExits writes exits with their credentials unescaped, apart from Format.
func formatExits(exits []exit.Exit) string {
	var lines []string
	for _, e := range exits {
		line := string(e.Scheme) + " " + e.Addr()
		if e.User != "" || e.Password != "" {
			line += " <" + e.User + "> <" + e.Password + ">"
		}
		lines = append(lines, strings.TrimSpace(line+" "+FormatLabels(e)))
	}
	return strings.Join(lines, "\n")
}

func readSample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t *testing.T, text string) *List {
	t.Helper()
	l, err := Parse([]byte(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return l
}

type expectation struct {
	Scheme                        exit.Scheme
	Host, User, Password, Country string
	Port                          uint16
}

func loadExpectedExits(t testing.TB) (expected map[string][]expectation) {
	t.Helper()
	if err := json.Unmarshal([]byte(readSample(t, "expected.json")), &expected); err != nil {
		t.Fatal(err)
	}
	delete(expected, "error.json")
	return expected
}

func TestSamplesReadTheSameHoweverTheyWereSaved(t *testing.T) {
	replace := func(old, with string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, old, with) }
	}
	encode := func(e encoding.Encoding) func(string) string {
		return func(s string) string { s, _ = e.NewEncoder().String(s); return s }
	}
	saves := map[string]func(string) string{
		"as is":           replace("\n", "\n"),
		"CRLF":            replace("\n", "\r\n"),
		"CR":              replace("\n", "\r"),
		"padded":          replace("\n", " \n\n "),
		"no last newline": strings.TrimSpace,
		"fenced":          func(s string) string { return "```\n" + s + "\n```\n" },
		"BOM":             encode(unicode.UTF8BOM),
		"UTF-16LE":        encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16BE":        encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
	}
	for name, expected := range loadExpectedExits(t) {
		for how, save := range saves {
			t.Run(name+"/"+how, func(t *testing.T) {
				got := mustParse(t, save(readSample(t, name))).Exits(Defaults{})
				if !slices.EqualFunc(got, expected, func(e exit.Exit, w expectation) bool {
					if w.Country == "" {
						e.Country = ""
					}
					return w == expectation{e.Scheme, e.Host, e.User, e.Password, e.Country, e.Port}
				}) {
					t.Errorf("got\n%s\nexpected %v", formatExits(got), expected)
				}
			})
		}
	}
}

// assertParsesAs checks lists that must be read with nothing skipped. H stands for an IP address.
func assertParsesAs(t *testing.T, cases [][2]string) {
	t.Helper()
	expand := strings.NewReplacer("H1", "203.0.113.1", "H2", "203.0.113.2").Replace
	for _, c := range cases {
		l, err := Parse([]byte(expand(c[0])))
		if err != nil {
			t.Errorf("%q: %v", c[0], err)
		} else if got := formatExits(l.Exits(Defaults{})); got != expand(c[1]) || l.Skipped > 0 {
			t.Errorf("%q:\ngot  %q, skipped %v\nexpected %q", c[0], got, l.Problems, expand(c[1]))
		}
	}
}

func TestLinesReadAsTheirWritersMeant(t *testing.T) {
	assertParsesAs(t, [][2]string{
		{"Gate.Example.:80", "http gate.example:80"},
		{"squid:3128", "http squid:3128"},
		{"203.000.113.001:80", "http H1:80"},
		{"bücher.example:80", "http xn--bcher-kva.example:80"},
		{"socks5:H1:1080:u:p", "socks5 H1:1080 <u> <p>"},
		{"socks://H1:1080", "socks5 H1:1080"},
		{"u:p:[2001:DB8:0::1]:80", "http [2001:db8::1]:80 <u> <p>"},
		{"http://token@H1:80", "http H1:80 <token> <>"},
		{"H1:80:token:", "http H1:80 <token> <>"},
		{"H1:80:john.doe:1234", "http H1:80 <john.doe> <1234>"},
		{"john.doe:1234:H1:80", "http H1:80 <john.doe> <1234>"},
		{"http://john.doe:1234@squid:3128", "http squid:3128 <john.doe> <1234>"},
		{"\u00a0H1:80\u200b\n\ufeffH2:80\u00a0# note", "http H1:80\nhttp H2:80"},
		{"\x1b[32mH1:80\x1b[0m", "http H1:80"},
		{"\"H1:80:u:p\",\n'H2:80',", "http H1:80 <u> <p>\nhttp H2:80"},
		{"1. H1:80\n- H2:80", "http H1:80\nhttp H2:80"},
		{"['H1:80', 'H2:80']", "http H1:80\nhttp H2:80"},
		{"SOCKS5:\nH1:1\n== HTTPS proxies ==\nH1:2\n[socks4]\nH1:3\nhttp://H1:4", "socks5 H1:1\nhttp H1:2\nsocks4 H1:3\nhttp H1:4"},
		{"H1 : 80", "http H1:80"},
		{"H1 80 u p", "http H1:80 <u> <p>"},
		{"H1:80 u p\nH2:80 u q", "http H1:80 <u> <p>\nhttp H2:80 <u> <q>"},
		{"H1:80\nH2:80 bought yesterday", "http H1:80\nhttp H2:80"},
		{"H1:80 United States", "http H1:80 country=us"},
		{"H1:80 AR-N-S! +", "http H1:80 country=ar"},
		{"H1:80:u:p DE", "http H1:80 <u> <p> country=de"},
		{"H1:80:u:p (slow, cheap)", "http H1:80 <u> <p>"},
		{"H1:80:u:p\tnote", "http H1:80 <u> <p>"},
		{"H1:80, H2:80:u:p", "http H1:80\nhttp H2:80 <u> <p>"},
		{"H1:80 # country=de asn=AS64500 egress=H2 cohort=may", "http H1:80 country=de asn=64500 egress=H2 cohort=may"},
		{"H1:80\nhttp://H1:80\nH1:80:u:p", "http H1:80\nhttp H1:80 <u> <p>"},
	})
}

func TestPasswordsSurviveExactly(t *testing.T) {
	for _, password := range []string{"p@ss", "a:b:c", "p%40ss", "100%", "a,b", "ab,cd", "a;b;", "a|b", "#1", "a/b?c/", `"q"`, `a"b`, "it's", `a\b`, "pässwörd€", "[x]", "{x}", "00123", "1e5", "null", "a//b", "a+b"} {
		quoted, _ := json.Marshal(password)
		expected := "http H1:80 <u> <" + password + ">"
		assertParsesAs(t, [][2]string{
			{"H1:80:u:" + password, expected},
			{"H1:80@u:" + password, expected},
			{"u:" + password + "@H1:80", expected},
			{"u:" + password + ":H1:80", expected},
			{"http://u:" + escapeCredential(password) + "@H1:80", expected},
			{"ip,port,user,pass\nH1,80,u,\"" + strings.ReplaceAll(password, `"`, `""`) + `"`, expected},
			{`[{"ip":"H1","port":80,"user":"u","pass":` + string(quoted) + `}]`, expected},
		})
	}
	assertParsesAs(t, [][2]string{
		{"ip,port,user,pass\nH1,80,u,\" a #b \"", "http H1:80 <u> < a #b >"},
		{"H1,80,u,\"a #b\"", "http H1:80 <u> <a #b>"},
		{"ip,port,user,pass\nH1,80,u,\"a\nH2,80,u,\"b", "http H1:80 <u> <\"a>\nhttp H2:80 <u> <\"b>"},
		{"u:two words@H1:80", "http H1:80 <u> <two words>"},
		{`[{"ip":"H1","port":80,"user":7,"pass":12345678901234567890}]`, "http H1:80 <7> <12345678901234567890>"},
	})
}

func TestTablesReadTheSameHoweverTheyAreLaidOut(t *testing.T) {
	var cases [][2]string
	for _, table := range []string{
		"host,port,user,password,country\nH1,8080,u,p,de",
		"Proxy IP ; PORT ; Login ; Pass ; Country\n H1 ; 8080.0 ; u ; p ; Germany \n;;;;",
		"Proxy Address\tPort\tUser Name\tPassword\tCountry Code\nH1\t8.08E+03\tu\tp\tDE",
		"Proxy Address, Port, Username, Password, Country Code\nH1, 8080, u, p, DE",
		"Proxy Address ,Port ,Username ,Password ,Country Code \nH1,8080,u,p,DE",
		"sep=|\nip|port|user|pass|cc\nH1|8080|u|p|DEU",
		"sep=^\nip^port^user^pass^cc\nH1^8080^u^p^de",
		"My proxies,,,\nExported: 2026-05-01,,\n,,,\nProxy,,Login,\nip,port,user,pass,location\nH1,\"8,080\",u,p,\"Berlin, Germany\"",
		"\tCountry\tPassword\tUser\tPort\tIP\t\n\tDE\tp\tu\t8080\tH1\t",
		`"ip", "port", "user", "pass", "country"` + "\n" + `"H1" , "8080", "u", "p", "de"`,
		"'ip','port','user','pass','country'\n'H1','8080','u','p','de'",
		"\"ip,port,user,pass,country\"\n\"H1,8080,u,p,de\"",
		"#,IP,Port,Pass,User,Country\n1,H1,8080,p,u,DE",
		"# ip,port,pass,user,country\nH1,8080,p,u,DE",
		"| IP | Port | User | Pass | Country |\n|---|---|---|---|---|\n| H1 | 8080 | u | p | DE |",
		"IP    Port  User  Pass  Country\nH1  8080  u     p     DE",
		"proxy,note,country\nH1:8080:u:p,\"two\nlines\",DE",
		"ip,port,auth,country,type\nH1,8080,u:p,DE,residential\nip,port,auth,country,type",
		"ip,socks5 port,http port,user,pass,country\nH1,1080,8080,u,p,DE",
		"H1,8080,u,p,DE", "H1;8080;u;p;Germany;", "H1\t8080\tu\tp\tDE", "u,p,H1,8080,DE", "H1:8080,u,p,DE", "H1:8080:u:p,DE,Berlin", "H1,8080,http,u,p,DE",
	} {
		cases = append(cases, [2]string{table, "http H1:8080 <u> <p> country=de"})
	}
	assertParsesAs(t, append(cases, [][2]string{
		{"Entry point;Port;Assigned IP;ASN\ngate.example;1;H1;AS64500 Example Ltd", "http gate.example:1 asn=64500 egress=H1"},
		{"ip,port,user,pass,country\n2001:db8::1,80,N/A,N/A,N/A\nH1,80,,,NA", "http [2001:db8::1]:80\nhttp H1:80 country=na"},
		{"H1\t80\tUS\tUnited States\telite proxy\tno\tyes", "http H1:80 country=us"},
		{"Berlin,DE,H1:80\nH2:80,de,Berlin\nH2:81,Berlin,DE.", "http H1:80 country=de\nhttp H2:80 country=de\nhttp H2:81 country=de"},
		{"Password,User,Port,Host\n#1,u,80,H1\n# note", "http H1:80 <u> <#1>"},
		{`"H1:80:u:a,b","Berlin"`, "http H1:80 <u> <a,b>"},
		{"H1,80,me,s3cret", "http H1:80 <me> <s3cret>"},
		{"Proxy\nH1:80:u:a,b", "http H1:80 <u> <a,b>"},
		{"ip,port\nH1,80\nH2:81", "http H1:80\nhttp H2:81"},
	}...))
}

func TestJSONIsReadInItsCommonShapes(t *testing.T) {
	var cases [][2]string
	for _, document := range []string{
		`["socks5://u:p@H1:1080"]`,
		`{"ok":true,"countries":["DE"],"ip":"H2","data":{"proxies":[{"Host":"H1","PORT":"1080","Login":"u","Pass":"p","type":"SOCKS5"}]}}`,
		`{"list":{"11":{"ip":"H1","port":1080.0,"auth":{"username":"u","password":"p"},"protocols":["socks5"]}}}`,
		`{"username":"u","password":"p","socks5":["H1:1080"]}`,
		`{"H1:1080":{"user":"u","pass":"p","protocol":"socks5"}}`,
		`{"data":"socks5://u:p@H1:1080\r\n"}`,
		`[["ip","port","user","pass","type"],["H1",1080,"u","p","socks5"]]`,
		`[["H1",1080,"u","p","socks5"]]`,
		"My export\n\n[{\"url\":\"socks5://u:p@H1:1080\"}]",
		"// mine\n[\n\"socks5://u:p@H1:1080\", // fast\n]",
		"{\"url\":\"socks5://u:p@H1:1080\"}\n\n{\"url\":\"socks5://u:p@H1:1080\"}\n",
	} {
		cases = append(cases, [2]string{document, "socks5 H1:1080 <u> <p>"})
	}
	assertParsesAs(t, append(cases, [2]string{
		`[{"host":"H1","port":1,"exit_ip":"H2","owner":{"login":"z"},"asn":{"autonomous_system_number":64500},"geolocation":{"country":{"iso_code":"FR"}}}]`,
		"http H1:1 country=fr asn=64500 egress=H2",
	}))
	if next := mustParse(t, `{"links":{"next":"/p?page=2"},"data":["a.example:1"]}`).Paging.Link; next != "/p?page=2" {
		t.Errorf("next = %q", next)
	}
}

func TestOtherLinesResolveAnAmbiguousOne(t *testing.T) {
	assertParsesAs(t, [][2]string{
		{"a.example:1:b.example:2\nH1:80:u:p", "http a.example:1 <b.example> <2>\nhttp H1:80 <u> <p>"},
		{"a.example:1:b.example:2\nu:p:H1:80", "http b.example:2 <a.example> <1>\nhttp H1:80 <u> <p>"},
		{"login:password:ip:port\na.example:1:b.example:2", "http b.example:2 <a.example> <1>"},
		{"H1:80:u:let me in\nH2:80:u:p", "http H1:80 <u> <let me in>\nhttp H2:80 <u> <p>"},
		{"H1:80:u:p slow\nH2:80 fast", "http H1:80 <u> <p>\nhttp H2:80"},
		{"H1:80:u:p;\nH2:80;", "http H1:80 <u> <p>\nhttp H2:80"},
		{"H1:80:u:p,\nH2:80:u:q,", "http H1:80 <u> <p>\nhttp H2:80 <u> <q>"},
		{"H1:80:u:p;\nH2:80:u:q", "http H1:80 <u> <p;>\nhttp H2:80 <u> <q>"},
	})
}

func TestBadLineIsSkippedWithItsNumberAndCauseAndNoPassword(t *testing.T) {
	const lines, table, array = "192.0.2.1:1\n\n%s\n", "ip,port,user,pass,protocol\r\n192.0.2.1,1\r\n%s", "[\n\"192.0.2.1:1\",\n%s]"
	for _, c := range [][3]string{
		{lines, "203.0.113.1:80a:u:s3cret", `port "80a" is not a number`},
		{lines, "http://u:s3cret@203.0.113.1:99999", `port "99999" is not between`},
		{lines, "http://u:s3cret@gate.example", "port is missing"},
		{lines, "john.doe:s3cret", "port is not a number"},
		{lines, "203.0.113.1:9-2:u:s3cret", "range does not rise"},
		{lines, "203.0.113.1:1-30000:u:s3cret", "limit of 20000 ports"},
		{lines, "203.0.113.999:80:u:s3cret", "neither a name nor an IP address"},
		{lines, "ftp://u:s3cret@203.0.113.1:21", `scheme "ftp"`},
		{lines, "2001:db8::1:8080", "brackets"},
		{lines, "203.0.113.1:80:s3cret", "without a password"},
		{lines, "http://u:s3cret%0d%0a@203.0.113.1:80", "control character"},
		{lines, "http://u-{id}:s3cret@203.0.113.1:80", "gateway"},
		{lines, "cannot reach 10.0.0.1:5432", "no host and port"},
		{lines, `203.0.113.1,80,u,"s3cret`, "not closed"},
		{lines, "203.0.113.1:80:u:s3cret,DE", "two ways: with ',' in the password"},
		{lines, "Total:100", "label"},
		{lines, "203.0.113.1:80:u:s3cret" + strings.Repeat("x", maxLineSize), "8192 bytes"},
		{lines, "gate.example:4242:john.doe:4343", "two ways: as host:port:user:password (host gate.example, user john.doe, password ****), or as user:password:host:port"},
		{lines, "a.example:1:u:x@s3cret.example:4343", "two ways"},
		{table, "203.0.113.1,x,u,s3cret,http", "port is not a number"},
		{table, "203.0.113.1,80,u,s3,cret,http", "more cells"},
		{table, "203.0.113.1,80,u,p,s3cret", "protocol is unknown"},
		{table, "Total,1", "label"},
		{"ip,port,account,pass\n192.0.2.1,1\n%s", "203.0.113.1,80,ann,s3cret", "a password but no user"},
		{table, ",80,u,s3cret", "host is missing"},
		{array, `{"ip":"203.0.113.1","password":"s3cret"}`, "port is missing"},
		{array, `{"password":"s3cret"}`, "no host and port"},
		{"{\"data\":[\n\"192.0.2.1:1\",\n%s]}", `"u:s3cret"`, "no host and port"},
		{"{\"proxy\":\"192.0.2.1:1\"}\n\n%s", `{"password":"s3cret`, "not valid JSON"},
		{"192.0.2.1:1 fast\n192.0.2.2:1\n%s", "203.0.113.1:80:u:s3cret word", "two ways"},
	} {
		l := mustParse(t, fmt.Sprintf(c[0], c[1]))
		got := fmt.Sprint(l.Problems)
		if l.Skipped != 1 || !strings.HasPrefix(got, "[line 3: ") || !strings.Contains(got, c[2]) || strings.Contains(got, "s3") || strings.Contains(got, "4343") || strings.Contains(got, "4242") {
			t.Errorf("%.60q: skipped %d: %s; expected line 3 and %q", c[1], l.Skipped, got, c[2])
		}
	}
}

func TestListWithNoUsableLineNamesTheCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                                       "empty",
		"\ufeff \n# none yet\n":                  "empty",
		"host,port\n":                            "empty",
		`{"results":[]}`:                         "empty",
		"Invalid API key\n":                      `"Invalid API key"`,
		`{"success":false,"data":"key expired"}`: "says: key expired",
		`{"message":"OK","data":[{"ip":"203.0.113.1"}]}`: "port is missing",
		"[]":                        "empty",
		readSample(t, "error.json"): "API key has expired",
		`{"error":{"message":"no\nway"},"ip":"203.0.113.1"}`:              "says: no way",
		"<!DOCTYPE html><title>502 Bad Gateway</title>\n203.0.113.1:80\n": `HTML page titled "502 Bad Gateway"`,
		"Warning: oops<br>\n<html>":                                       "HTML page",
		"<?xml version=\"1.0\"?><Error/>":                                 "XML",
		"PK\x03\x04\x14\x00":                                              "xlsx",
		"\x7fELF\x02\x01\x01\x03\x04\x05\x06\x07 more":                    "binary",
		`["203.0.113.1:80", "203.0`:                                       "ends too soon",
		"[\n\"203.0.113.1:80\"\n\"x\"]":                                   "not valid JSON at line 3",
		"203.0.113.1\n":                                                   "line 1: the port is missing",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got %v, expected %q", text, err, cause)
		}
	}
}

func encodeText(e encoding.Encoding, text string) string {
	text, _ = e.NewEncoder().String(text)
	return text
}

func TestWindows1252LoadsUnlessALoginNeedsIt(t *testing.T) {
	assertParsesAs(t, [][2]string{
		{encodeText(charmap.Windows1252, "IP;Port;User;Pass;Stadt;Größe\r\nH1;80;u;p;Köln;5 €"), "http H1:80 <u> <p>"},
		{encodeText(charmap.Windows1252, "# für Mai\nH1:80:u:p # geprüft"), "http H1:80 <u> <p>"},
		{"http://u:p%E4@H1:80", "http H1:80 <u> <p\xe4>"},
	})
	for _, unreadable := range []string{
		encodeText(charmap.Windows1252, "203.0.113.1:80:u:s3crét"),
		encodeText(charmap.Windows1252, "ip,port,user,pass\n203.0.113.1,80,jörg,s3cret"),
		encodeText(charmap.Windows1252, "ip;puerto;usuario;contraseña\n203.0.113.1;80;u;s3cret"),
		encodeText(charmap.Windows1252, `[{"ip":"203.0.113.1","port":80,"user":"u","pass":"s3crét"}]`),
		encodeText(charmap.Windows1252, "203.0.113.1:80\u00a0"),
		"\ufeff203.0.113.1:80:u:s3cr\xe9t",
		encodeText(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "203.0.113.1:80"),
		encodeText(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), "203.0.113.1:80"),
	} {
		if _, err := Parse([]byte(unreadable)); err == nil || !strings.Contains(err.Error(), "as UTF-8") || strings.Contains(err.Error(), "s3cr") {
			t.Errorf("%q: %v", unreadable, err)
		}
	}
}

func TestHTTPSAsALabelMeansTLSOnlyWithASignOfIt(t *testing.T) {
	assertParsesAs(t, [][2]string{
		{"ip,port,protocol\nH1,3128,HTTPS\nH2,443,https", "http H1:3128\nhttps H2:443"},
		{`[{"ip":"H1","port":1,"protocols":["https"]},{"ip":"H2","port":1,"type":"https","user":"u","pass":"p"}]`, "http H1:1\nhttps H2:1 <u> <p>"},
		{`[{"proxy":"https://H1:1","type":"https"},{"proxy":"u:p@H2:1","type":"https"}]`, "https H1:1\nhttps H2:1 <u> <p>"},
	})
	l := mustParse(t, "host,port,type\na.example,8443,https")
	if tls, socks := formatExits(l.Exits(Defaults{Scheme: exit.HTTPS})), formatExits(l.Exits(Defaults{Scheme: exit.SOCKS5})); tls != "https a.example:8443" || socks != "http a.example:8443" {
		t.Errorf("under scheme https: %s; under scheme socks5: %s", tls, socks)
	}
}

func TestTitleGivesItsSchemeOrSaysThatItDoesNot(t *testing.T) {
	assertParsesAs(t, [][2]string{
		{"Free SOCKS4 proxy list from https://vendor.example\nH1:1", "socks4 H1:1"},
		{"SOCKS5 proxies of May\nip,port\nH1,1", "socks5 H1:1"},
		{"# SOCKS5 proxies\nH1:1\n# HTTP\nH2:1", "socks5 H1:1\nhttp H2:1"},
		{"# socks5 H2 1080\n# socks5://H2:1080\n# the socks5 proxies are gone\nH1:1", "http H1:1"},
	})
	for _, title := range []string{"HTTP and SOCKS5 proxies", "Checked by socks handshake"} {
		l := mustParse(t, title+"\n203.0.113.1:1")
		if got := formatExits(l.Exits(Defaults{})); got != "http 203.0.113.1:1" || !strings.Contains(fmt.Sprint(l.Problems), "--scheme") {
			t.Errorf("%s: %s, %v", title, got, l.Problems)
		}
	}
}

func TestOtherProgramsConfigsAreRefusedByName(t *testing.T) {
	for text, name := range map[string]string{
		readSample(t, "clash.yaml"):                                             "Clash",
		"proxies:\r\n- {name: a, type: ss, server: 203.0.113.1, port: 1}":       "Clash",
		`{"dns":{"servers":["198.51.100.53:53"]},"outbounds":[]}`:               "V2Ray",
		"[General]\n[Proxy]\na = ss, 203.0.113.1, 1":                            "Surge",
		"function FindProxyForURL(url, host) {\nreturn 'PROXY 203.0.113.1:1' }": "PAC",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%.30q: got %v, expected %q", text, err, name)
		}
	}
	if l := mustParse(t, "proxies:\n  - 203.0.113.1:80\n  - http://203.0.113.2:80"); l.Len() != 2 {
		t.Errorf("a YAML list of lines gave %d exits", l.Len())
	}
}

func TestListsPastALimitAreRefused(t *testing.T) {
	if _, err := Parse(make([]byte, MaxBytes+1)); err == nil || !strings.Contains(err.Error(), "128 MiB") {
		t.Errorf("size: %v", err)
	}
	if _, err := Parse([]byte(strings.Repeat("a.example:1-20000\n", 100_000))); err == nil || !strings.Contains(err.Error(), "1,000,000 exits") {
		t.Errorf("exits: %v", err)
	}
	for _, invalid := range []string{strings.Repeat("bad\n", maxInvalidLines+1), strings.Repeat(strings.Repeat("x", 8000)+"\n", 600), "[" + strings.Repeat(`"bad",`, maxInvalidLines) + "1]"} {
		if _, err := Parse([]byte(invalid)); !errors.Is(err, errMostlyInvalid) {
			t.Errorf("%.10q: %v", invalid, err)
		}
	}
	if l := mustParse(t, strings.Repeat("a.example:1\nbad\n", maxInvalidLines+1)); l.Skipped != maxInvalidLines+1 {
		t.Errorf("among as many good lines, skipped %d", l.Skipped)
	}
	if l := mustParse(t, "a.example:1\n"+strings.Repeat("bad\n", 500)); l.Skipped != 500 || len(l.Problems) != maxProblems {
		t.Errorf("skipped %d, described %d", l.Skipped, len(l.Problems))
	}
}

func TestDefaultsFillOnlyWhatALineLeavesUnsaid(t *testing.T) {
	got := formatExits(mustParse(t, "a.example:1\nhttp://b.example:1,FR").Exits(Defaults{Scheme: exit.SOCKS5, Country: "de", ASN: 7, Cohort: "may"}))
	if expected := "socks5 a.example:1 country=de asn=7 cohort=may\nhttp b.example:1 country=fr asn=7 cohort=may"; got != expected {
		t.Errorf("got\n%s", got)
	}
}

func TestCountriesAreKnownByCodeAndName(t *testing.T) {
	for name, expected := range map[string]string{
		"DE": "de", "UK": "gb", "usa": "us", "Côte d'Ivoire": "ci", "The Netherlands": "nl", "Korea, Republic of": "kr",
		"Bosnia and Herzegovina": "ba", "Saint Lucia": "lc", "France": "fr", "Serbia": "rs", "U.S.A.": "us", "BRN": "bn", "BR-N": "", "Guinea-Bissau": "gw", "ZZ": "", "EU": "", "Unknown": "",
	} {
		var d Defaults
		if err := d.ParseOptions("", name, ""); d.Country != expected || (err != nil) != (expected == "") {
			t.Errorf("%s: got %q, %v", name, d.Country, err)
		}
	}
}

func TestUserThatLooksLikeAHostSurvivesFormatting(t *testing.T) {
	e := exit.Exit{Scheme: exit.HTTP, Host: "squid", Port: 3128, User: "192.0.2.1", Password: "80"}
	if again, err := ParseLine(FormatExit(e), Defaults{}); err != nil || again[0] != e {
		t.Errorf("%q reads as %q, %v", FormatExit(e), formatExits(again), err)
	}
}

func TestInlineExitGivesEachPortOfItsRange(t *testing.T) {
	exits, err := ParseLine("u:p@gate.example:1-2", Defaults{Scheme: exit.SOCKS5})
	if got := formatExits(exits); err != nil || got != "socks5 gate.example:1 <u> <p>\nsocks5 gate.example:2 <u> <p>" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestGatewayGeneratesExitsFromItsPlaceholdersOrPorts(t *testing.T) {
	for line, expected := range map[string]string{
		"http://u-cc-{COUNTRY}-sessid-{id}:p%40@gate.example:7777": "http gate.example:7777 <u-cc-DE-sessid-10000001> <p@> country=de",
		"gate.example:1:u:p_country-{country}_session-{id}":        "http gate.example:1 <u> <p_country-de_session-10000001> country=de",
		"socks5://u:%7Bx%7D@gate.example:10000-49999":              "socks5 gate.example:10001 <u> <{x}>",
	} {
		g, err := ParseGateway(line, Defaults{}, false)
		if got := formatExits([]exit.Exit{g.GenerateExit(10_000_001, "de")}); err != nil || got != expected {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
	if g, err := ParseGateway("u:p@gate.example:1", Defaults{}, true); err != nil || !g.Template.Rotating {
		t.Errorf("rotating: %v", err)
	}
}

func TestUnusableGatewayIsRefusedWithTheFix(t *testing.T) {
	for line, fix := range map[string]string{
		"http://u:s3cret@gate.example:1":           "add `rotating`",
		"http://u-{session}:s3cret@gate.example:1": "{session} is unknown; expected {id}",
		"http://u-{id}:s3cret{ID}@gate.example:1":  "unknown placeholder",
		"http://u:s3cret@{country}.gate.example:1": "only in the user and the password",
	} {
		if _, err := ParseGateway(line, Defaults{}, false); err == nil || !strings.Contains(err.Error(), fix) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, expected %q", line, err, fix)
		}
	}
}
