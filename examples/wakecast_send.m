function wakecast_send(connection, field, number, seconds)
% Send one frame to a `tcp` source of wakecast.
%
%   connection = tcpclient('127.0.0.1', 7448);
%   for number = 1:count
%       wakecast_send(connection, cat(3, u{number}, v{number}), number, number / rate);
%   end
%
% `field` is (row, column, channel), with NaN where a value is missing. `number` has to rise by one a frame.

[rows, columns, channels] = size(field);
% MATLAB stores the first axis fastest, and the message the last.
samples = single(permute(field, [3, 2, 1]));
header = [uint8('WKC1'), uint8([1, 0]), typecast(uint16([channels, rows, columns, 0, 0]), 'uint8'), ...
          typecast(int64(number), 'uint8'), typecast(double(seconds), 'uint8')];
write(connection, [header, typecast(samples(:).', 'uint8')]);
end
