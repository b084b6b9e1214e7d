package requestlog_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/retrypipe/retrypipe/bench/backofflab/internal/requestlog"
	"github.com/retrypipe/retrypipe/bench/sim"
	"github.com/retrypipe/retrypipe/strategy"
)

const (
	ms     = time.Millisecond
	header = "time,latency_ms,status\n"
	clean  = header + "2030-03-05T12:00:00Z,12.5,200\n2030-03-05T12:00:01.25Z,1500,503\n"
)

// read uses the default format, with the changes in options: a key such as "time-format", and then its value.
func read(text string, options ...string) ([]sim.Request, error) {
	var f requestlog.Format
	fields := map[string]*string{
		"time-column": &f.TimeColumn, "latency-column": &f.LatencyColumn, "status-column": &f.StatusColumn,
		"time-format": &f.TimeFormat, "latency-unit": &f.LatencyUnit, "decimal-mark": &f.DecimalMark,
	}
	for i := 0; i < len(options); i += 2 {
		*fields[options[i]] = options[i+1]
	}
	return requestlog.Read(strings.NewReader(text), f)
}

func mustRead(t *testing.T, text string, options ...string) []sim.Request {
	t.Helper()
	requests, err := read(text, options...)
	require.NoError(t, err, text)
	return requests
}

func times(cells ...string) string {
	return header + `"` + strings.Join(cells, "\",1,200\n\"") + "\",1,200\n"
}

func latencies(delimiter string, cells ...string) string {
	text := strings.ReplaceAll(header, ",", delimiter)
	for _, cell := range cells {
		text += "1700000000" + delimiter + `"` + cell + `"` + delimiter + "200\n"
	}
	return text
}

func TestACleanLog(t *testing.T) {
	requests := mustRead(t, clean)
	require.Len(t, requests, 2)
	require.Equal(t, sim.Request{Latency: 12500 * time.Microsecond}, requests[0])
	require.Equal(t, []time.Duration{1250 * ms, 1500 * ms}, []time.Duration{requests[1].At, requests[1].Latency})
	require.Error(t, requests[1].Err)
}

func exportedForms(t testing.TB) map[string]string {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	require.NoError(t, err)
	return map[string]string{
		"BOM and CRLF":           "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                     strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16 with tabs":       utf16,
		"no last line end":       strings.TrimSpace(clean),
		"semicolons":             "sep=;\n" + strings.NewReplacer(",", ";", ".", ",").Replace(clean),
		"spaces":                 strings.ReplaceAll(clean, ",", " , "),
		"letter case":            strings.ToUpper(header) + strings.ToLower(clean[len(header):]),
		"a title and blank rows": "Requests, by time\n\n,,\n" + clean + "\n , ,\n",
		"two files joined":       header + "1700000000,12.5,200\n\ufeff" + header + "1700000001.25,1500,503\n",
		"trailing delimiters":    strings.ReplaceAll(clean, "\n", ",,\n"),
		"an empty cell and tabs": "time\tnote\tlatency_ms\tstatus\n1700000000\t\t12.5\t200\n1700000001.25\tx\t1500\t503",
		"other columns": ",Status,agent,\"Latency (ms)\",@Time,note\n" +
			"0,200 OK,5\" disk,12.50,1700000000000,caf\xe9\n1,503.0,\"a,\nb\",\"1,500\",1700000001250\n",
	}
}

func TestExportedFormsGiveTheSameRequests(t *testing.T) {
	for name, text := range exportedForms(t) {
		require.Equal(t, mustRead(t, clean), mustRead(t, text), name)
	}
}

func TestTimesInEveryUsualForm(t *testing.T) {
	for _, pair := range [][2]string{
		{"2030-03-05T12:00:00Z", "2030-03-05T14:00:01.5+02:00"},
		{"2030-03-05 23:59:59", "2030-03-06 00:00:00,500"},
		{"2030-03-05 12:00:00+00", "2030-03-05 12:00:01.5 UTC"},
		{"2030-03-05 12:00:00 +0100 CET", "2030-03-05T11:00:01.5+0000"},
		{"2030-03-05 12:00:00 CET", "2030-03-05 12:00:01.5 CET"},
		{"[05/Mar/2030:12:00:00 -0700]", "Tue, 05 Mar 2030 19:00:01.5 GMT"},
		{"Mar 5, 2030 @ 12:00:00.000", "05.03.2030 12:00:01.5"},
		{"3/5/2030 11:59:59 AM", "3/5/2030 12:00:00.5\u202fpm"},
		{"3/12/2030 23:59:59", "3/13/2030 00:00:00.5"},
		{"13/3/2030 23:59:59", "14/3/2030 00:00:00.5"},
		{"12:00:00", "12:00:01.5"},
		{"20300305120059", "20300305120100.5"},
		{"1700000000000", "1700000001500"},
		{"1700000000000000", "1700000001500000"},
		{"1700000000000000001", "1700000001500000001"},
		{"1.7e+09", "1.7000000015e+09"},
		{"1,700,000,000", "1,700,000,001.5"},
	} {
		requests := mustRead(t, times(pair[1], pair[0]))
		require.Equal(t, []time.Duration{1500 * ms, 0}, []time.Duration{requests[0].At, requests[1].At}, pair)
	}
}

func TestFlagsSettleWhatAFileLeavesOpen(t *testing.T) {
	const day = 24 * time.Hour
	twoDates := times("1/2/2030 00:00", "2/2/2030 00:00")
	require.Equal(t, day, mustRead(t, twoDates, "time-format", "dmy")[1].At)
	require.Equal(t, 31*day, mustRead(t, twoDates, "time-format", "mdy")[1].At)
	require.Equal(t, day/4, mustRead(t, times("45000.25", "45000.5"), "time-format", "days")[1].At)
	require.Equal(t, 20*ms, mustRead(t, times("0", "20"), "time-format", "ms")[1].At)
	require.Equal(t, 1234*ms, mustRead(t, latencies(";", "1.234", "5"), "decimal-mark", ",")[0].Latency)
	require.Equal(t, 2*time.Second, mustRead(t, latencies(",", "2"), "latency-unit", "s")[0].Latency)
	require.Equal(t, sim.Request{At: 5 * ms, Latency: 2 * time.Microsecond},
		mustRead(t, "startMs,took_us,code\n0,1,200\n5,2,200", "time-column", "startms", "latency-column", "took_us", "status-column", "code")[1])
}

func TestTheColumnDecidesWhatAMarkMeans(t *testing.T) {
	const decimal, thousands = 1234 * time.Microsecond, 1234 * ms
	for text, want := range map[string]time.Duration{
		latencies(",", "1.234", "5"):        decimal,
		latencies(";", "1.234", "5", "0.5"): decimal,
		latencies(",", "1,234", "0,125"):    decimal,
		latencies(",", "1.234e0"):           decimal,
		latencies(",", "1234 µs"):           decimal,
		latencies(",", "1,234", "5.5"):      thousands,
		latencies(";", "1.234", "5,5"):      thousands,
		latencies(";", "1.234,0"):           thousands,
		latencies(";", "1\u00a0234"):        thousands,
		latencies(",", "1.234s"):            thousands,
	} {
		require.Equal(t, want, mustRead(t, text)[0].Latency, text)
	}
}

func TestStatusesAreClassifiedAsHTTPRetryDoes(t *testing.T) {
	for want, statuses := range map[string][]string{
		"success":   {"200", "204 No Content", "304", "OK", "HTTP/1.1 200"},
		"transient": {"408", "429", "499", "500", "HTTP 503", "0", "", "-", "Timeout", "444", "460", "Non HTTP response code: java.net.SocketException"},
		"permanent": {"400", "404", "501"},
	} {
		for _, status := range statuses {
			got := "success"
			if err := mustRead(t, header+"1700000000,1,"+status+"\n1700000001,1,200")[0].Err; strategy.IsPermanent(err) {
				got = "permanent"
			} else if err != nil {
				got = "transient"
			}
			require.Equal(t, want, got, status)
		}
	}
}

func TestAUnitIsReadFromAColumnsNameOnlyIfItIsCertain(t *testing.T) {
	for name, want := range map[string]time.Duration{
		"durationMS": ms, "durationMs": ms, "DURATION_MS": ms, "took (mS)": ms, "tookMilliSeconds": ms, "took_msec": ms,
		"durationUS": time.Microsecond, "took µs": time.Microsecond, "took_micro_secs": time.Microsecond, "took_u_s": time.Microsecond,
		"elapsedNanos": 1, "took [s]": time.Second, "tookSeconds": time.Second,
		"duration": 0, "DURATIONMS": 0, "tookµS": 0, "took_100ns": 0, "items": 0, "ms_or_so": 0, "request_time": 0,
	} {
		requests, err := read("time,"+name+",status\n1700000000,1,200", "latency-column", name)
		if want == 0 {
			require.ErrorContains(t, err, "with no unit; give --latency-unit", name)
		} else {
			require.NoError(t, err, name)
			require.Equal(t, want, requests[0].Latency, name)
		}
	}
	require.Equal(t, ms, mustRead(t, "TIME,LATENCYMS,STATUS\n1700000000,1,200")[0].Latency)
}

func TestATimeWhoseNameAndSizeDisagreeNeedsItsUnit(t *testing.T) {
	const log = "msec,latency_ms,status\n1700000000.123,1,200\n1700000001.623,1,200"
	_, err := read(log, "time-column", "msec")
	require.ErrorContains(t, err, `line 2: "msec" is "1700000000.123", and its unit is not certain; give --time-format`)
	require.Equal(t, 1500*ms, mustRead(t, log, "time-column", "msec", "time-format", "s")[1].At)
}

// In each of these, a success of 2.5 s starts at 0, and a request that gets no response starts at 1 s.
var toolLogs = map[string]string{
	"k6": "metric_name,timestamp,metric_value,check,error,error_code,method,status,url\n" +
		"vus,1700000000000,2.000000,,,,,,\n" +
		"http_reqs,1700000002500,1.000000,,,,GET,200,http://example.test\n" +
		"http_req_duration,1700000002500,2500.000000,,,,GET,200,http://example.test\n" +
		"http_req_waiting,1700000002500,2400.000000,,,,GET,200,http://example.test\n" +
		"data_sent,1700000002500,76.000000,,,,,,\n" +
		"http_req_duration,1700000001000,0.000000,,dial: connection refused,1212,GET,0,http://example.test\n" +
		"http_req_failed,1700000001000,1.000000,,dial: connection refused,1212,GET,0,http://example.test\n",
	"JMeter": "timeStamp,elapsed,label,responseCode,responseMessage,success,Latency\n" +
		"1700000000000,2500,home,200,OK,true,2400\n" +
		"1700000001000,0,home,Non HTTP response code: java.net.ConnectException,Non HTTP response message: refused,false,0\n",
	"a load balancer": "type,time,target_processing_time,elb_status_code,target_status_code,request_creation_time\n" +
		"https,2030-03-05T12:00:02.600000Z,2.500,200,200,2030-03-05T12:00:00.000000Z\n" +
		"https,2030-03-05T12:00:31.000000Z,-1,460,-,2030-03-05T12:00:01.000000Z\n",
	"a load balancer, with the times of its answers": "time,target_processing_time,elb_status_code\n" +
		"2030-03-05T12:00:02.500000Z,2.5,200\n2030-03-05T12:00:01.000000Z,-1.0,460\n",
	"nginx": "msec,request_time,status\n1700000002.623,2.500,200\n1700000001.623,0.500,499\n",
	"nginx, with whole seconds": "time_local,status,request_time\n" +
		"05/Mar/2030:12:00:02 +0000,200,2.500\n05/Mar/2030:12:00:01 +0000,499,0.200\n",
}

func TestTheLogsOfKnownToolsNeedNoFlags(t *testing.T) {
	for tool, text := range toolLogs {
		requests := mustRead(t, text)
		require.Len(t, requests, 2, tool)
		require.Equal(t, sim.Request{Latency: 2500 * ms}, requests[0], tool)
		require.Equal(t, time.Second, requests[1].At, tool)
		require.True(t, strategy.IsUnavailable(requests[1].Err), tool)
	}
}

func TestAFlagKeepsWhatIsKnownOfAToolsOtherColumns(t *testing.T) {
	require.Equal(t, mustRead(t, toolLogs["k6"]), mustRead(t, toolLogs["k6"], "time-column", "timestamp", "latency-column", "metric_value"))
	const balancer = "a load balancer"
	require.Equal(t, mustRead(t, toolLogs[balancer]), mustRead(t, toolLogs[balancer], "status-column", "target_status_code"))
	const withStarts = "msec,request_time,status,began\n1700000003,3,200,1700000000\n1700000001,0,200,1700000001\n"
	require.Equal(t, mustRead(t, withStarts), mustRead(t, withStarts, "time-column", "began"))
	_, err := read(toolLogs["JMeter"], "latency-column", "Latency")
	require.ErrorContains(t, err, "--latency-unit")
}

func TestALoadBalancersOwnAnswerKeepsItsStatus(t *testing.T) {
	requests := mustRead(t, "time,target_processing_time,elb_status_code\n1700000000,-1,301\n1700000000,-1,403\n1700000000,-1,504\n")
	require.Equal(t, sim.Request{}, requests[0])
	require.True(t, strategy.IsPermanent(requests[1].Err))
	require.False(t, requests[2].Err == nil || strategy.IsPermanent(requests[2].Err))
}

var badLogs = map[string]string{
	"":                                          "the file is empty",
	header:                                      "no requests after the header on line 1",
	"title\nts;latency_ms;status\n":             `line 2: no column is named "time"; the line has ["ts" "latency_ms" "status"]; name the right one with --time-column`,
	"time,latency_ms,status,Status\n":           `line 1: columns 3 and 4 are both named "status"`,
	clean + "\n1700000000,12,5,200":             "line 5 has 4 cells, but the header has 3",
	clean + "1700000000,12":                     "line 4 has only 2 of the header's 3 cells",
	header + "1,1,\"200\n2,1,200\n":             "line 2: a quote is not closed",
	clean + "Total,1512.5,":                     `line 4: "time" is "Total": it must be a time`,
	header + "1700000000,1,14":                  `line 2: "status" is "14"; it must be an HTTP status`,
	header + "1700000000,1,\n1700000001,1,-":    `the column "status" has no values`,
	header + "1700000000,,200":                  `line 2: "latency_ms" is ""; it must be a latency`,
	latencies(",", "-2"):                        `"-2"; it must be a latency`,
	latencies(",", "1.2.3"):                     `"1.2.3"; it must be a latency`,
	latencies(",", "1e300"):                     `"1e300"; it must be a latency`,
	latencies(",", "1e+"):                       `"1e+"; it must be a latency`,
	latencies(",", "90000000"):                  `"90000000"; it must be a latency`,
	latencies(",", "5 weeks"):                   `"5 weeks"; it must be a latency`,
	latencies(";", "5", "1.234"):                `line 3: "latency_ms" is "1.234": the mark could begin the decimals or separate the thousands`,
	latencies(",", "1,234"):                     "--decimal-mark",
	times("1,234"):                              "--decimal-mark",
	times("99999999999"):                        "its unit is not certain",
	times("0", "1.5"):                           "its unit is not certain",
	times("1700000000", "1700000001500"):        `line 3: "time" is "1700000001500": it must be a time in the same form`,
	times("1700000000", "2030-03-05T12:00:00Z"): "in the same form",
	latencies(";", "1.234", "5.678"):            "--decimal-mark",
	latencies(";", "1,234", "5,678"):            "--decimal-mark",
	latencies(",", "1,234", "5"):                "--decimal-mark",
	latencies(";", "1,5", "2.5"):                `"2.5"; it must be a latency from 0 to 24 hours, such as 12,5`,
	times("1.70E+09", "1.70E+09"):               "a spreadsheet has rounded the times",
	times("45000.25", "45000.5"):                "give --time-format s, ms, us, ns or days",
	times("23:59:59", "00:00:01"):               "may pass midnight",
	times("1700000000", "0"):                    `line 3: "time" is "0", and line 2: "time" is "1700000000": they are more than a year apart`,
	times("3/13/2030 00:00", "tuesday"):         `line 3: "time" is "tuesday"`,

	times("1/2/2030 00:00", "2/2/2030 00:00"):                    `line 3: "time" is "2/2/2030 00:00": the day or the month could come first`,
	times("2030-03-05T12:00:00Z", "2030-03-05T12:00:01"):         "it has no time zone, but the first row has a time zone",
	times("2030-03-31 01:59:59 CET", "2030-03-31 03:00:00 CEST"): "it has the time zone CEST, but the first row has the time zone CET",
}

func TestWhatIsWrongOrAmbiguousIsNamedWithItsLine(t *testing.T) {
	for text, want := range badLogs {
		_, err := read(text)
		require.ErrorContains(t, err, want, text)
	}
	for _, option := range [][]string{{"time-format", "iso"}, {"latency-unit", "m"}, {"decimal-mark", ";"}, {"status-column", "time"}} {
		_, err := read(clean, option...)
		require.ErrorContains(t, err, "--"+option[0])
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range exportedForms(f) {
		f.Add(text)
	}
	for _, text := range toolLogs {
		f.Add(text)
	}
	for text := range badLogs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		requests, err := read(text)
		if err == nil {
			_, err = sim.NewTrace(requests)
			require.NoError(t, err, "the simulator must take whatever the reader does")
		}
	})
}
