! An array with components, a local one of which only a part is used, integers, and a scalar result.
subroutine mix(a, n, total)
  real :: a(4, 3, 5, 2), total
  integer :: n(4, 3)
  real, save :: w(4, 3, 5, 3)
  w(:, :, :, 2) = w(:, :, :, 2) + a(:, :, :, 1)
  a(:, :, :, 2) = w(:, :, :, 2)
  n = n + 1
  total = sum(a(:, :, :, 2))
end subroutine
