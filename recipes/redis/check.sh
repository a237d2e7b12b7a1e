#!/bin/sh
# Starts a server, and checks each type of value, scripts, and saving and loading.
$KBISECT_RUN src/redis-server --port 0 --unixsocket check.sock --save '' --enable-debug-command yes \
    --crash-log-enabled no --logfile check.log &
server=$!
until [ -S check.sock ]; do
    kill -0 $server 2>/dev/null || { wait $server; exit $(($? ? $? : 1)); }
    sleep 0.02
done

# Each line has the last line of the answer, and then the command.
cat >check.txt <<'END'
OK set greeting hello
11 append greeting " world"
world getrange greeting -5 -1
-7 decrby counter 7
-5.5 incrbyfloat counter 1.5
45 bitcount greeting
1 expire greeting 1000
3 rpush list a b c
b lindex list 1
a lmove list other left right
2 hset hash one 1 two 2
12 hincrby hash two 10
3 sadd set 1 2 3
1 sadd set word
1 sismember set 2
3 zadd ranks 2 b 1 a 3 c
c zrangebyscore ranks (1 +inf
1 zrank ranks b
3 eval "for i = 1, 3 do redis.call('pfadd', 'seen', i) end return redis.call('pfcount', 'seen')" 0
1-1 xadd stream 1-1 field value
1 xlen stream
[1,"a"] eval "return cjson.encode({1, 'a'})" 0
5000 eval "for i = 1, 5000 do redis.call('zadd', 'many', i * 7 % 5003, i) end return redis.call('zcard', 'many')" 0
714 zcount many 1 714
5000 eval "for i = 1, 5000 do redis.call('rpush', 'long', i) end return redis.call('llen', 'long')" 0
5000 sort long limit 4999 1
OK debug populate 20000
OK debug reload
value:19999 get key:19999
4321 lindex long 4320
14 zscore many 2
END
while read -r wanted command; do
    got=$(echo "$command" | $KBISECT_RUN src/redis-cli -s check.sock 2>&1 | tail -n 1)
    if [ "$got" != "$wanted" ]; then
        echo "failed: $command gives $got, not $wanted"
        kill -0 $server 2>/dev/null && exit 1
        wait $server
        exit $(($? ? $? : 1))
    fi
done <check.txt
$KBISECT_RUN src/redis-cli -s check.sock shutdown nosave
wait $server
